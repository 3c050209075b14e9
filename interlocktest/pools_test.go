package interlocktest_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlocktest"
)

func TestAnyGetsTheIDOfAPeerThatIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		peer := interlocktest.Peer(t, locks)
		takeID := func(c *interlock.Client) string {
			lease, err := interlock.Any(c.Mutex("id:0"), c.Mutex("id:1")).Lock(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return lease.Name()
		}
		peersID := takeID(peer)
		if id := takeID(locks); id == peersID {
			t.Fatalf("both have %s", id)
		}
		interlocktest.Outage(t, peer)
		if id := takeID(locks); id != peersID {
			t.Fatalf("got %s, want %s", id, peersID)
		}
	})
}

func TestPartitionsInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		peer := interlocktest.Peer(t, locks)
		var shares [2]atomic.Int32
		for i, c := range []*interlock.Client{locks, peer} {
			// These still run when the test ends.
			go func() {
				_ = c.Partitions("shard", 8).Run(context.Background(), func(ctx context.Context, _ int) error {
					shares[i].Add(1)
					defer shares[i].Add(-1)
					<-ctx.Done()
					return ctx.Err()
				})
			}()
		}
		expectAfter := func(d time.Duration, want [2]int32) {
			t.Helper()
			time.Sleep(d)
			if got := [2]int32{shares[0].Load(), shares[1].Load()}; got != want {
				t.Fatalf("the shares are %v, want %v", got, want)
			}
		}
		expectAfter(2*time.Second, [2]int32{4, 4})
		interlocktest.Lose(t, locks, "shard:3")
		expectAfter(time.Second, [2]int32{4, 4})
		restore := interlocktest.Outage(t, peer)
		expectAfter(17*time.Second, [2]int32{8, 0})
		restore()
		expectAfter(5*time.Second, [2]int32{4, 4})
		interlocktest.Outage(t, peer)
		time.Sleep(time.Second)
	})
}
