package transport

import "github.com/redis/go-redis/v9"

// Options returns the options of a client of one server. It returns nil for a Cluster's client, and for one of an unknown kind.
func (t *Target) Options() *redis.Options {
	if t.single == nil {
		return nil
	}
	return t.single.Options()
}

// ClusterOptions returns the options of a Cluster's client, and nil for any other.
func (t *Target) ClusterOptions() *redis.ClusterOptions {
	client, ok := t.cluster.(interface{ Options() *redis.ClusterOptions })
	if !ok {
		return nil
	}
	return client.Options()
}
