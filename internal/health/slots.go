package health

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/inbox"
)

const slotCount = 16384

// ExamineCluster returns what is wrong with a Cluster as a whole. node has the options of one of its primaries.
//
// A scratch lock cannot find these faults, since it meets only one slot, and only the Cluster that this client happened to find.
func ExamineCluster(ctx context.Context, cluster *redis.ClusterOptions, node *redis.Options) []Finding {
	whole := &Server{}
	if cluster.ClusterSlots != nil {
		// The user assigns the slots. go-redis sends a key of any other slot to a server at random.
		if slots, err := cluster.ClusterSlots(ctx); err == nil {
			whole.judgeSlots(slots)
		}
		return whole.Findings
	}
	maps := slotMaps(ctx, cluster.Addrs, node)
	for _, slots := range maps {
		if !shareANode(slots, maps[0]) {
			whole.Add(slog.LevelError, "server", "The client's addresses lead to different Clusters, so two clients can hold the same lock. "+
				"Give it only the addresses of one.")
			return whole.Findings
		}
	}
	// A client takes its map from any of the addresses, so each map must be complete.
	for _, slots := range maps {
		whole.judgeSlots(slots)
		if len(whole.Findings) > 0 {
			break
		}
	}
	return whole.Findings
}

// WithoutPrimaries is the finding for a Cluster in which no node has a slot.
func WithoutPrimaries() []Finding {
	whole := &Server{}
	whole.judgeSlots(nil)
	return whole.Findings
}

// slotMaps returns the answers to CLUSTER SLOTS at the addresses. Like go-redis, it passes over those that do not answer.
func slotMaps(ctx context.Context, addrs []string, like *redis.Options) (maps [][]redis.ClusterSlot) {
	answers := make([][]answer[[]redis.ClusterSlot], len(addrs))
	var asking sync.WaitGroup
	for i, addr := range addrs {
		asking.Go(func() {
			answers[i] = askNewConnections(like, addr, func(client *redis.Client) ([]redis.ClusterSlot, error) {
				return client.ClusterSlots(ctx).Result() //nolint:staticcheck // go-redis itself routes by this command.
			})
		})
	}
	asking.Wait()
	for _, a := range slices.Concat(answers...) {
		if a.err == nil {
			maps = append(maps, a.value)
		}
	}
	return maps
}

// shareANode reports whether two maps can be of the same Cluster. They need not
// be equal, because the nodes learn of a failover or a moved slot one after another.
func shareANode(a, b []redis.ClusterSlot) bool {
	if len(a) == 0 || len(b) == 0 {
		return true // judgeSlots reports an empty map.
	}
	ids := map[string]bool{}
	for _, slots := range a {
		for _, node := range slots.Nodes {
			ids[node.ID] = true
		}
	}
	for _, slots := range b {
		if slices.ContainsFunc(slots.Nodes, func(node redis.ClusterNode) bool { return ids[node.ID] }) {
			return true
		}
	}
	return false
}

func (s *Server) judgeSlots(ranges []redis.ClusterSlot) {
	var assigned [slotCount]bool
	missing := slotCount
	for _, r := range ranges {
		if len(r.Nodes) == 0 {
			continue
		}
		for slot := max(r.Start, 0); slot <= min(r.End, slotCount-1); slot++ {
			if !assigned[slot] {
				assigned[slot] = true
				missing--
			}
		}
	}
	if missing > 0 {
		s.Add(slog.LevelError, "server", "No server has %d of the 16,384 slots, so the locks in them fail, or have two holders. Assign every slot.", missing)
	}
}

// tryRouting finds out whether a client of one address can use every key.
func (s *Server) tryRouting(ctx context.Context) {
	ranges := s.Node.ClusterSlots(ctx).Val() // Only a node of a Cluster has any.
	if len(ranges) > 0 {
		s.judgeSlots(ranges)
	}
	if s.CanLock() {
		s.tryManyKeys(ctx, ranges)
	}
}

// sampleSize is how many keys tryManyKeys spreads over a proxy's shards. With 32 shards, the chance to miss a given one is 1 in 3,000.
const sampleSize = 256

// tryManyKeys is for a client of one address, behind which there may still be several servers: the shards of a proxy,
// or the nodes of a Cluster. The scratch key meets only one of them, and another on each run. These keys are always the same.
func (s *Server) tryManyKeys(ctx context.Context, ranges []redis.ClusterSlot) {
	pipe := s.Client.Pipeline()
	var probes []*redis.Cmd
	probe := func(name string) {
		probes = append(probes, pipe.Eval(ctx, probeScript, []string{s.Prefix + "check:probe:" + name}))
	}
	for i := range sampleSize {
		probe(fmt.Sprint(i))
	}
	for _, r := range ranges {
		probe(inbox.TagFor(r.Start)) // A node may have too few slots for the sample to meet it.
	}
	_, err := pipe.Exec(ctx)
	if err == nil {
		return
	}
	if redis.HasErrorPrefix(err, "MOVED ") {
		s.Add(slog.LevelError, "server", "The server is a node of a Cluster, and the client is not a Cluster's, so locks on other nodes fail. Use redis.NewClusterClient.")
		return
	}
	if state, found := stateOf(err.Error()); found {
		s.addState(state)
		return
	}
	// If every key fails, tryCommands names the cause better.
	if slices.ContainsFunc(probes, func(cmd *redis.Cmd) bool { return cmd.Val() != nil }) {
		s.Add(slog.LevelError, "commands", "Scripts fail on some keys (%.200s), and so do their locks. Behind a proxy, check each server directly.", err)
	}
}
