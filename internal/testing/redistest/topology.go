package redistest

import (
	"context"
	"fmt"
	"strings"
)

// ReplyContains reports whether a command succeeds with a reply that contains text.
func (s *Server) ReplyContains(text string, args ...any) bool {
	reply, err := s.Admin.Do(context.Background(), args...).Result()
	return err == nil && strings.Contains(fmt.Sprint(reply), text)
}

// StartReplica starts a replica that connects to port, which is that of primary or of a proxy for it.
// It waits until the replica acknowledges writes.
func StartReplica(t T, primary *Server, port string) *Server {
	t.Helper()
	replica := Start(t, "--replicaof", "127.0.0.1", port)
	awaitReplica(t, primary, replica)
	return replica
}

func awaitReplica(t T, primary, replica *Server) {
	t.Helper()
	Until(t, "the replica acknowledges writes", func() bool {
		if !replica.ReplyContains("master_link_status:up", "info", "replication") {
			return false
		}
		ctx := context.Background()
		pipe := primary.Admin.Pipeline()
		pipe.Publish(ctx, "redistest", "")
		acks := pipe.Do(ctx, "wait", 1, 100)
		_, _ = pipe.Exec(ctx) // acks has the outcome.
		n, _ := acks.Int()
		return n > 0 && primary.ReplyContains("state=online", "info", "replication")
	})
}

// Sentinel is a primary and a replica that one sentinel watches.
type Sentinel struct {
	Name                       string
	Primary, Replica, Sentinel *Server
}

// StartSentinel starts a Sentinel that is ready to fail over.
func StartSentinel(t T) *Sentinel {
	t.Helper()
	s := &Sentinel{Name: "locks", Primary: Start(t)}
	s.Replica = StartReplica(t, s.Primary, s.Primary.Port)
	config := fmt.Sprintf("sentinel monitor %[1]s 127.0.0.1 %[2]s 1\n"+
		"sentinel down-after-milliseconds %[1]s 1000\nsentinel failover-timeout %[1]s 3000\n", s.Name, s.Primary.Port)
	s.Sentinel = launch(t, []string{Binary(t)}, config, "--sentinel")
	Until(t, "the sentinel knows the replica", func() bool {
		return s.Sentinel.ReplyContains("master-link-status:ok", "sentinel", "replicas", s.Name)
	})
	return s
}

// Cluster is a Redis Cluster. Replicas[i], if there are any, follows Primaries[i].
type Cluster struct {
	Primaries, Replicas []*Server
}

const slots = 16384

// StartCluster starts a Cluster of three primaries that is ready for use.
func StartCluster(t T, replicas bool) *Cluster {
	t.Helper()
	return StartClusterOf(t, 3, replicas)
}

// StartClusterOf is StartCluster for n primaries.
func StartClusterOf(t T, n int, replicas bool) *Cluster {
	t.Helper()
	c := &Cluster{}
	for i := range n {
		primary := startNode(t)
		args := []any{"cluster", "addslots"}
		for slot := i * slots / n; slot < (i+1)*slots/n; slot++ {
			args = append(args, slot)
		}
		primary.Do(args...)
		primary.Do("cluster", "set-config-epoch", i+1)
		c.Primaries = append(c.Primaries, primary)
		if replicas {
			c.Replicas = append(c.Replicas, startNode(t))
		}
	}
	for i, node := range c.Nodes() {
		for _, other := range c.Nodes()[:i] {
			node.Do("cluster", "meet", "127.0.0.1", other.Port)
		}
	}
	for i, replica := range c.Replicas {
		Until(t, "the replica knows its primary", func() bool {
			return replica.ReplyContains("OK", "cluster", "replicate", c.Primaries[i].ID())
		})
	}
	for i, replica := range c.Replicas {
		awaitReplica(t, c.Primaries[i], replica)
	}
	for _, node := range c.Nodes() {
		Until(t, "the cluster is up", func() bool {
			return node.ReplyContains("cluster_state:ok", "cluster", "info") &&
				strings.Count(node.Do("cluster", "nodes"), "slave") == len(c.Replicas)
		})
	}
	return c
}

func startNode(t T) *Server {
	t.Helper()
	return Start(t, "--cluster-enabled", "yes", "--cluster-node-timeout", "1500",
		"--cluster-replica-validity-factor", "0", "--repl-ping-replica-period", "1")
}

// ID returns the server's Cluster node ID.
func (s *Server) ID() string { return s.Do("cluster", "myid") }

// Nodes returns the primaries and then the replicas.
func (c *Cluster) Nodes() []*Server {
	return append(append([]*Server{}, c.Primaries...), c.Replicas...)
}

// Addrs returns the address of every node.
func (c *Cluster) Addrs() (addrs []string) {
	for _, node := range c.Nodes() {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// Locate returns the slot of a key and the index of the primary that had it at the start.
func (c *Cluster) Locate(key string) (slot int64, primary int) {
	slot = c.Primaries[0].Admin.ClusterKeySlot(context.Background(), key).Val()
	for int(slot) >= (primary+1)*slots/len(c.Primaries) {
		primary++
	}
	return slot, primary
}
