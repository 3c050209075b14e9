package faulttest

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// An outageLog has a client's log lines about outages.
type outageLog chan string

func (l outageLog) option() interlock.ClientOption {
	return interlock.WithLogger(slog.New(slog.NewTextHandler(locktest.WriterFunc(func(line []byte) {
		if strings.Contains(string(line), "answering") {
			l <- string(line)
		}
	}), nil)))
}

func (l outageLog) expect(w *locktest.World, parts ...string) {
	w.Helper()
	select {
	case line := <-l:
		for _, part := range parts {
			w.Assert(strings.Contains(line, part), "got %q, want %q", line, part)
		}
	case <-time.After(redistest.WaitLimit):
		w.Fatalf("nothing was logged about %q", parts)
	}
}

func TestFaultEachOutageIsLoggedOnce(t *testing.T) {
	for name, idle := range map[string]func(context.Context, *interlock.Election){
		"candidate": func(ctx context.Context, e *interlock.Election) { _ = e.Run(ctx, "", noWork) },
		"observer": func(ctx context.Context, e *interlock.Election) {
			for _, err := range e.Observe(ctx) {
				_ = err // It only has to keep observing.
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			virtualOrLong(t, func(w *locktest.World) {
				w.Lock(w.Node(longTTL).Queue("x"))
				log := make(outageLog, 100)
				n := w.Ready(log.option())
				call := w.Do(func(ctx context.Context) error {
					idle(ctx, n.Election("x"))
					return nil
				})
				defer call.Cancel()
				n.Proxy.Cut() // This is no outage.
				time.Sleep(2 * time.Second)
				w.Assert(len(log) == 0, "a broken connection was logged as an outage")

				for _, fault := range []func(bool){n.Proxy.Refuse, n.Proxy.Refuse, n.Proxy.Stall} {
					fault(true)
					log.expect(w, "level=WARN", "not answering", "server=127.0.0.1", "error=")
					time.Sleep(2 * time.Second)
					fault(false)
					log.expect(w, "level=INFO", "answering again", "after=")
				}
			})
		})
	}
}

func TestFaultRefusingEveryWriteIsAnOutage(t *testing.T) {
	t.Parallel()
	w := worldWithoutWrites(t)
	log := make(outageLog, 100)
	n := w.Node(log.option())
	call := w.Do(func(ctx context.Context) error { return n.Election("x").Run(ctx, "", noWork) })
	defer call.Cancel()
	log.expect(w, "level=WARN", "NOREPLICAS")
	w.Server.Do("config", "set", "min-replicas-to-write", 0)
	log.expect(w, "level=INFO", "answering again")
}

func TestFaultOutageOfAClusterNodeEndsWithItsFailover(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	cluster := redistest.StartCluster(t, true)
	_, i := cluster.Locate("interlock:x")
	w, log := locktest.WorldOn(t, cluster.Primaries[i]), make(outageLog, 100)
	n := locktest.ClusterNode(w, cluster, log.option())
	w.Lock(n.Mutex("x", longTTL, interlock.WithReplicas(1, time.Minute)))
	n.Enqueue(n.Mutex("x"))
	cluster.Primaries[i].Kill()
	log.expect(w, "not answering", cluster.Primaries[i].Addr, "connection refused")
	log.expect(w, "answering again", cluster.Replicas[i].Addr)
}
