package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A mode is the type of a server, as HELLO reports it.
type mode string

const (
	modeUnknown    mode = ""
	modeStandalone mode = "standalone"
	modeCluster    mode = "cluster"
	modeSentinel   mode = "sentinel"
)

// askMode begins with HELLO, which no ACL rule can forbid.
func askMode(ctx context.Context, rdb *redis.Client) (mode, error) {
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", rdb.Options().Protocol)
	if err := rdb.Process(ctx, hello); err != nil && !isReply(err) {
		return modeUnknown, err
	}
	if reported, _ := hello.Val()["mode"].(string); reported != "" {
		return mode(reported), nil
	}
	switch _, err := askSlots(ctx, rdb); {
	case err == nil:
		return modeCluster, nil
	case !isReply(err):
		return modeUnknown, err
	case strings.Contains(err.Error(), "cluster support disabled"):
		return modeStandalone, nil
	}
	return modeUnknown, nil
}

// askSlots avoids CLUSTER SHARDS, which Redis 6.2 and the documented ACL rule lack.
func askSlots(ctx context.Context, rdb redis.Cmdable) ([]redis.ClusterSlot, error) {
	return rdb.ClusterSlots(ctx).Result()
}

func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

const clusterSlots = 16384

// connectForScan is connect for a command that reads every lock.
func (s *server) connectForScan() (*connection, error) {
	c, err := s.connect()
	if err != nil {
		return nil, err
	}
	if err := c.checkScanIsComplete(context.Background()); err != nil {
		c.close()
		return nil, fmt.Errorf("cannot list every lock: %w", err)
	}
	return c, nil
}

// checkScanIsComplete returns an error unless a scan through this connection reaches every lock.
// Commands on one lock need no such check: a node refuses a key that is not its own.
func (c *connection) checkScanIsComplete(ctx context.Context) error {
	cluster, clustered := c.rdb.(*redis.ClusterClient)
	switch {
	case clustered:
		return checkSlots(ctx, cluster)
	case c.mode == modeStandalone:
		return nil
	case c.mode == modeCluster:
		return errors.New("the socket leads to one node of a Cluster; give its host:port instead")
	}
	return errors.New("the server does not say whether it has all the keys, and a proxy may show only some")
}

// checkSlots catches a node that has left its Cluster, or knows only a part of it.
func checkSlots(ctx context.Context, cluster *redis.ClusterClient) error {
	ranges, err := askSlots(ctx, cluster)
	if err != nil {
		return err
	}
	known := 0
	for _, r := range ranges {
		known += r.End - r.Start + 1
	}
	if known < clusterSlots {
		return fmt.Errorf("the Cluster knows the nodes of only %d of %d slots", known, clusterSlots)
	}
	return nil
}
