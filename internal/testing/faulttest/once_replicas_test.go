package faulttest

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestWhateverAOnceChangesWaitsForReplicas(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	link := w.Server.Proxy()
	_, port, err := net.SplitHostPort(link.Addr)
	w.OK(err)
	replica := redistest.StartReplica(t, w.Server, port)
	n := w.Node(locktest.LongTTL, interlock.WithRetryAfter(time.Hour))
	patient := interlock.WithReplicas(1, 10*time.Second)
	hasty := n.Once("job", time.Hour, interlock.WithReplicas(1, 50*time.Millisecond))
	w.Once(n.Once("job", time.Hour, patient), locktest.Returning("old")).Made("old")

	link.Stall(true)
	w.Is(hasty.Forget(context.Background()), interlock.ErrNotReplicated)
	// The primary has nothing left to forget, but the replica has. A new client has written nothing that WAIT would wait for.
	w.Is(w.Node().Once("job", time.Hour, interlock.WithReplicas(1, 50*time.Millisecond)).Forget(context.Background()), interlock.ErrNotReplicated)
	link.Stall(false)
	w.OK(n.Once("job", time.Hour, patient).Forget(context.Background()))
	w.Assert(!replica.ReplyContains("old", "zrange", "interlock:job", 0, -1), "the replica still has the result")

	failure := errors.New("declined")
	runner := w.Runner(n.Once("failing", time.Hour, interlock.WithReplicas(1, time.Second)))
	link.Stall(true)
	w.Is(runner.Return("", failure).Result(), failure, interlock.ErrNotReplicated)
}
