package pausetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestTheManualShowsTheTestedRecipe(t *testing.T) {
	source, err := os.ReadFile("recipe_test.go")
	if err != nil {
		t.Fatal(err)
	}
	_, tested, _ := strings.Cut(string(source), "word for word.\n\n")
	if shown := Recipe(t, "../../../docs/data.md", "golang"); shown != tested {
		t.Errorf("the page has\n%s\nand the tests run\n%s", shown, tested)
	}
}

// thinkingConn waits before it sends the recipe's write, because the recipe itself has no place for Think.
type thinkingConn struct{ net.Conn }

func (c thinkingConn) Write(data []byte) (int, error) {
	if strings.Contains(string(data), ":deposits") {
		Think()
	}
	return c.Conn.Write(data)
}

// byTheManual is a Worker that repeats each deposit until it succeeds. On a Cluster it reads from replicas.
func byTheManual(addrs string) func(int) bool {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs:    strings.Fields(addrs),
		ReadOnly: true,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := Dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return thinkingConn{conn}, nil
		},
	})
	locks := interlock.New(rdb, interlock.WithTTL(TTL))
	return func(account int) bool {
		id := rand.Text()
		lost := Retry(func(ctx context.Context) error { return deposit(ctx, locks, fmt.Sprint(account), id, 1) })
		// SADD goes to the primary, and returns 1 if the id was missing.
		if rdb.SAdd(context.Background(), LockName(account)+":deposits", id).Val() == 1 {
			log.Fatal("a deposit succeeded, and was not stored")
		}
		return lost
	}
}

func TestTheRecipeMakesEachDepositOnce(t *testing.T) {
	locktest.OnlyIfLong(t)
	for name, start := range map[string]func(*testing.T) []string{
		"one server":              func(t *testing.T) []string { return []string{redistest.Start(t).Addr} },
		"a Cluster with replicas": func(t *testing.T) []string { return redistest.StartCluster(t, true).Addrs() },
	} {
		t.Run(name, func(t *testing.T) {
			addrs := start(t)
			rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
			t.Cleanup(func() { _ = rdb.Close() })
			lost := Run(t, "manual", strings.Join(addrs, " "), *leases, Breaker(t, rdb))
			var all int64
			for account := range Accounts {
				// One script reads both, because the last request of a killed worker may still arrive.
				keys := []string{LockName(account) + ":balance", LockName(account) + ":deposits"}
				counts, err := rdb.Eval(t.Context(), `return {tonumber(redis.call('GET', KEYS[1]) or 0), redis.call('SCARD', KEYS[2])}`, keys).Int64Slice()
				if err != nil {
					t.Fatal(err)
				}
				if counts[0] != counts[1] {
					t.Errorf("account %d has %d after %d deposits", account, counts[0], counts[1])
				}
				all += counts[1]
			}
			t.Logf("%d deposits were made, and %d of them lost a lease", all, lost)
			if all == 0 {
				t.Error("no deposit was made")
			}
		})
	}
}

func TestTheRecipeAfterAnErrorThatFollowsItsWrite(t *testing.T) {
	for name, c := range map[string]struct {
		fault redistest.Fault
		then  func(*locktest.World, *redistest.Trap)
	}{
		"the reply is lost": {fault: redistest.LoseReply, then: func(*locktest.World, *redistest.Trap) {}},
		"the lease is lost": {fault: redistest.StallReply, then: func(w *locktest.World, trap *redistest.Trap) {
			_, err := w.Node().BreakAll(w.Context(), LockName(7))
			w.OK(err)
			trap.Release()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := locktest.RealWorld(t)
			n := w.Ready(interlock.WithTurn(time.Millisecond))
			w.OK(deposit(t.Context(), n.Client, "7", "first", 100)) // This loads the scripts.
			trap := n.Proxy.Trap("\r\n110\r\n", c.fault)
			failed := make(chan error, 1)
			go func() { failed <- deposit(t.Context(), n.Client, "7", "second", 10) }()
			w.Wait(trap.Answered, "the write")
			c.then(w, trap)
			w.Assert(<-failed != nil, "the first try succeeded")

			w.OK(deposit(t.Context(), n.Client, "7", "second", 10))
			balance := w.Server.Do("get", "{account:7}:balance")
			w.Assert(balance == "110", "the balance is %s", balance)
		})
	}
}

func TestTheRecipeOnAClientThatReadsFromReplicas(t *testing.T) {
	cluster := redistest.StartClusterOf(t, 1, true)
	w := locktest.WorldOn(t, cluster.Primaries[0])
	w.Until("clients can find the replica", func() bool { return w.Server.ReplyContains(cluster.Replicas[0].ID(), "cluster", "slots") })
	n := w.NodeOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), ReadOnly: true}))
	// The replica goes on answering reads, and applies no more writes.
	cluster.Replicas[0].Do("config", "set", "masterauth", "wrong")
	cluster.Replicas[0].Do("client", "kill", "type", "master")
	for i := range 3 {
		w.OK(deposit(t.Context(), n.Client, "7", fmt.Sprint(i), 10))
	}
	balance := w.Server.Do("get", "{account:7}:balance")
	w.Assert(balance == "30", "the balance is %s", balance)
	w.Assert(errors.Is(n.Redis.Get(t.Context(), "{account:7}:balance").Err(), redis.Nil), "a plain read is not stale, so this proves nothing")
}
