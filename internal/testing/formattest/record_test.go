package formattest_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var release = flag.String("record", "", "write what this code stores to testdata, under this name")

// These are the owner and the metadata of every recorded entry.
const recordedOwner = "old release"

var recordedMetadata = map[string]string{"job": "a b"}

// TestRecord makes the recordings of a release, on a real server and on a Cluster.
func TestRecord(t *testing.T) {
	if *release == "" {
		t.Skip("it needs -record")
	}
	options := []interlock.ClientOption{
		interlock.WithOwner(recordedOwner),
		interlock.WithMetadata(recordedMetadata),
		interlock.WithTTL(time.Minute),
	}
	t.Run("server", func(t *testing.T) {
		w := locktest.RealWorld(t)
		n := w.Ready(options...)
		storeWithProxy(w, n)
		handle := storeLocks(w, n)
		storeOnces(w, n)
		storeElections(w, n)
		save(w, *release+".json", handle, w.Server)
	})
	t.Run("cluster", func(t *testing.T) {
		w := &locktest.World{T: t}
		cluster := redistest.StartCluster(t, false)
		n := locktest.ClusterNode(w, cluster, options...).Warm()
		handle := storeLocks(w, n)
		storeOnces(w, n)
		storeElections(w, n)
		save(w, *release+clusterSuffix, handle, cluster.Primaries...)
	})
}

// storeWithProxy stores the locks that need the node's fault proxy, which a Cluster's node does not have.
func storeWithProxy(w *locktest.World, n *locktest.Node) {
	n.Proxy.Trap(locktest.Acquire, redistest.SwallowRequest)
	w.Is(errorOf(n.Mutex("marked").Lock(w.Timeout(100*ms))), context.DeadlineExceeded)
	w.Until("the tombstone is stored", func() bool { return w.Admin.Exists(background, prefix+"marked").Val() == 1 })

	upgrader := w.Lock(n.RWMutex("upgrading").RLocker())
	w.Lock(n.RWMutex("upgrading").RLocker())
	n.Upgrading(upgrader)
}

func storeLocks(w *locktest.World, n *locktest.Node) (handle string) {
	outer := w.Lock(n.Mutex("thin"))
	w.Lock(n.Mutex("turn", interlock.WithTurn(time.Second)))
	w.Must(n.Resume(background, w.Detach(w.Lock(n.Mutex("held"))))) // That turns a thin lock into a set.
	w.Unlock(w.Lock(n.Mutex("released", interlock.WithMinHold(time.Minute))))

	w.Must(n.Semaphore("queued", 3).Acquire(background, 2))
	n.EnqueuePermits(n.Semaphore("queued", 3), 3)
	n.Enqueue(n.RWMutex("queued").RLocker())

	w.OK(n.SetCapacity(background, "paused", 0, time.Hour))
	n.Enqueue(n.Semaphore("paused", 3))
	n.EnqueuePermits(n.Semaphore("paused", 3, interlock.WithPriority(time.Minute)), 2)

	// The waiter's caller has another lock, so its entry gets the note "holds".
	w.Lock(n.Mutex("nested"))
	n.EnqueueCall(func(context.Context) (*interlock.Lease, error) { return n.Mutex("nested").Lock(outer.Context()) })

	return w.Detach(w.Lock(n.Mutex("detached", interlock.WithMaxHold(time.Hour))))
}

func storeOnces(w *locktest.World, n *locktest.Node) {
	w.Once(n.Once("record", time.Hour), locktest.Returning("a result")).Made("a result")

	declined := errors.New("card declined")
	failing := w.Runner(n.Once("failed", time.Hour, interlock.WithRetryAfter(time.Hour)))
	w.Is(failing.Return("", declined).Result(), declined)

	w.Runner(n.Once("forgotten", time.Hour))
	w.OK(n.Once("forgotten", time.Hour).Forget(background))
}

func storeElections(w *locktest.World, n *locktest.Node) {
	w.RunForElection(n.Election("election"), "node 1").Elected()

	w.RunForElection(n.Election("candidates"), "node 1").Elected()
	n.EnqueueCandidate(n.Election("candidates"), "node 2")

	// A nested lease keeps the hold after its leader has resigned.
	w.OK(n.Election("resigned").Run(background, "node 1", func(term context.Context) error {
		return errorOf(n.Mutex("resigned", interlock.WithReentry(interlock.ReentryShare)).Lock(term))
	}))
	w.Until("Redis knows of the resignation", func() bool {
		leader, err := n.Election("resigned").Leader(background)
		w.OK(err)
		return leader.Term == 0
	})
}

// save writes the servers' keys to a new file in testdata.
func save(w *locktest.World, name, handle string, servers ...*redistest.Server) {
	r := recording{Locks: map[string][]string{}, Thin: map[string]string{}, Handle: handle}
	for _, server := range servers {
		keys, err := server.Admin.Keys(background, prefix+"*").Result()
		w.OK(err)
		for _, key := range keys {
			lock := strings.TrimPrefix(key, prefix)
			if server.Do("type", key) == "string" {
				r.Thin[lock] = server.Do("get", key)
				continue
			}
			r.Locks[lock], err = server.Admin.ZRange(background, key, 0, -1).Result()
			w.OK(err)
		}
	}
	r.Now = time.Now().UnixMicro()

	file, err := os.OpenFile("testdata/"+name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	w.OK(err)
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	w.OK(encoder.Encode(r))
	w.OK(file.Close())
}
