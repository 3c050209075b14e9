package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// cluster is what this package needs of a *redis.ClusterClient, or of a type that embeds one.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// single is the same for a *redis.Client.
type single interface {
	WithTimeout(timeout time.Duration) *redis.Client
	Options() *redis.Options
	PoolStats() *redis.PoolStats
	Conn() *redis.Conn
}

// A Target is the user's Redis client. Commands go through it as it was given. If it is
// a wrapper, the client inside it, if that can be found, says which server they go to.
type Target struct {
	rdb redis.UniversalClient
	// At most one of these is set.
	cluster cluster
	single  single
	// bare is rdb if that is a plain client, without a wrapper.
	bare *redis.Client
}

// behindSentinel is what a failover client has in place of an address.
const behindSentinel = "FailoverClient"

var errNilClient = errors.New("the Redis client is nil")

// Open looks through rdb and whatever it embeds for a client of a known kind, the
// shallowest first, as Go does for a method. It fails if that cannot hold a lock safely.
func Open(rdb redis.UniversalClient) (*Target, error) {
	t := &Target{rdb: rdb}
	t.bare, _ = rdb.(*redis.Client)
	const maxFields = 256 // A wrapper may embed itself.
	pending := []reflect.Value{reflect.ValueOf(rdb)}
	if rdb == nil {
		return t, errNilClient
	}
	for checked := 0; checked < len(pending) && checked < maxFields; checked++ { // The loop adds to pending.
		v := pending[checked]
		if !v.IsValid() { // An embedded interface is nil, and it is not a client.
			continue
		}
		if v.Kind() == reflect.Pointer && v.IsNil() {
			if v.Type().Implements(universal) {
				return t, errNilClient
			}
			continue
		}
		switch client := v.Interface().(type) {
		case *redis.AutoPipeliner:
			// A full-duplex one keeps its connection to a former primary for good. Lanes make batches anyway.
			fullDuplex := reflect.ValueOf(client.Config()).FieldByName("FullDuplex") // Older releases of go-redis lack it.
			if fullDuplex.IsValid() && fullDuplex.Bool() {
				if checked > 0 {
					return t, errors.New("a full-duplex AutoPipeliner cannot follow a failover inside a wrapper; wrap the client behind it")
				}
				return Open(clientBehind(v))
			}
		case interface{ SetAddrs(map[string]string) }:
			return t, errors.New("a redis.Ring moves keys when a shard is down, which admits a second holder")
		case cluster:
			t.cluster = client
			return t, nil
		case single:
			t.single = client
			return t, nil
		}
		if v.MethodByName("ActiveDatabaseID").IsValid() { // Older releases of go-redis lack the type's name.
			return t, errors.New("a redis.MultiDBClient switches between databases, which admits a second holder")
		}
		pending = append(pending, embedded(v)...)
	}
	return t, nil
}

// clientBehind returns the client that an AutoPipeliner sends through.
func clientBehind(pipeliner reflect.Value) redis.UniversalClient {
	for _, field := range embedded(pipeliner) {
		if field.IsValid() && field.Type().Implements(universal) {
			return field.Interface().(redis.UniversalClient)
		}
	}
	return nil
}

var universal = reflect.TypeFor[redis.UniversalClient]()

// embedded returns what a struct embeds, exported or not, and the client behind an AutoPipeliner.
func embedded(v reflect.Value) (fields []reflect.Value) {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return nil
	}
	if !v.CanAddr() {
		copied := reflect.New(v.Type()).Elem()
		copied.Set(v)
		v = copied
	}
	for i := range v.NumField() {
		field := v.Type().Field(i)
		isPipelinersClient := v.Type() == reflect.TypeFor[redis.AutoPipeliner]() && field.Name == "pipeliner"
		if !field.Anonymous && !isPipelinersClient {
			continue
		}
		// Through its address, an unexported field can be read like any other.
		switch pointer := reflect.NewAt(field.Type, v.Field(i).Addr().UnsafePointer()); {
		case field.Type == universal && pointer.Elem().IsNil():
			fields = append(fields, reflect.ValueOf((*redis.Client)(nil)))
		case field.Type.Kind() == reflect.Interface:
			fields = append(fields, pointer.Elem().Elem())
		case field.Type.Kind() == reflect.Pointer:
			fields = append(fields, pointer.Elem())
		default:
			fields = append(fields, pointer)
		}
	}
	return fields
}

// Known reports whether the kind of client is known, which waiting for replicas and listing need.
func (t *Target) Known() bool { return t.cluster != nil || t.single != nil }

// IsCluster reports whether the client is known to be that of a Cluster.
func (t *Target) IsCluster() bool { return t.cluster != nil }

// Redis returns the client as the user gave it.
func (t *Target) Redis() redis.UniversalClient { return t.rdb }

// Addr returns the address of a node, or outside a cluster that of the server for nil. It is empty if it is not known.
func (t *Target) Addr(node *redis.Client) string {
	switch {
	case node != nil:
		return node.Options().Addr
	case t.single != nil && t.single.Options().Addr != behindSentinel:
		return t.single.Options().Addr
	}
	return ""
}

// FindAddr is [Target.Addr], but under Sentinel it finds the present primary, which may take a second.
// go-redis tells that address only by connecting to it, or in the error if it cannot.
func (t *Target) FindAddr(node *redis.Client) string {
	if node != nil || t.single == nil || t.single.Options().Addr != behindSentinel {
		return t.Addr(node)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	conn, err := t.single.Options().Dialer(ctx, "tcp", "")
	if err == nil {
		defer conn.Close()
		return conn.RemoteAddr().String()
	}
	var failed *net.OpError
	if errors.As(err, &failed) && failed.Addr != nil {
		return failed.Addr.String()
	}
	return ""
}

// NodeFor returns the client of the cluster node that has a key, or nil outside a cluster.
func (t *Target) NodeFor(ctx context.Context, key string) (*redis.Client, error) {
	if t.cluster == nil {
		return nil, nil
	}
	return t.cluster.MasterForKey(ctx, key)
}

// poolSize is how many connections the pool has for a node, or outside a cluster for nil.
func (t *Target) poolSize(node *redis.Client) int {
	var options *redis.Options
	switch {
	case node != nil:
		options = node.Options()
	case t.single != nil:
		options = t.single.Options()
	default:
		return 10 // The least that go-redis has by default.
	}
	if options.MaxActiveConns > 0 {
		return min(options.PoolSize, options.MaxActiveConns)
	}
	return options.PoolSize
}

// Primaries returns a client for each server that holds a part of the keys.
func (t *Target) Primaries(ctx context.Context) ([]redis.UniversalClient, error) {
	if t.cluster == nil {
		return []redis.UniversalClient{t.rdb}, t.checkNotClusterNode(ctx)
	}
	var mu sync.Mutex
	var primaries []redis.UniversalClient
	err := t.cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		primaries = append(primaries, node)
		return nil
	})
	return primaries, err
}

// checkNotClusterNode fails if a client of one server has been pointed at one of a cluster's primaries.
func (t *Target) checkNotClusterNode(ctx context.Context) error {
	slots, err := t.rdb.ClusterSlots(ctx).Result()
	if err != nil && !isErrorReply(err) {
		return err
	}
	primaries := map[string]bool{}
	for _, slot := range slots {
		if len(slot.Nodes) > 0 {
			primaries[slot.Nodes[0].Addr] = true
		}
	}
	if len(primaries) > 1 {
		return fmt.Errorf("the server is one of %d primaries of a cluster, and only a redis.ClusterClient reaches them all", len(primaries))
	}
	return nil
}

// Rediscover makes a cluster client look for a new primary now. By itself it may take a minute.
func (t *Target) Rediscover() {
	if t.cluster != nil {
		t.cluster.ReloadState(context.Background())
	}
}
