package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A callFunc is one call for the lock "one", which returns when it has been served.
type callFunc func(context.Context, *interlock.Client) error

func noWork(context.Context) error { return nil }

var errRun = errors.New("the run failed")

// callers measures how the time for each caller grows with the number that wait for one name.
func (b *bench) callers() result {
	server := redistest.Start(b)
	few, many := b.scaled(5000), b.scaled(50_000)
	table := fmt.Sprintf("| Time for each caller, µs | %s | %s | Ratio |\n|---|--:|--:|--:|\n", number(float64(few)), number(float64(many)))
	rounds := (b.rounds + 1) / 2
	for _, kind := range []struct {
		name string
		call callFunc
	}{
		{"Queue", func(ctx context.Context, c *interlock.Client) error { return c.Queue("one").WithLock(ctx, noWork) }},
		{"Turn of 100 µs", func(ctx context.Context, c *interlock.Client) error {
			return c.Mutex("one", interlock.WithTurn(100*time.Microsecond)).WithLock(ctx, noWork)
		}},
		{"Once whose runs all fail", func(ctx context.Context, c *interlock.Client) error {
			_, ran, err := c.Once("one", time.Hour).Do(ctx, func(context.Context) ([]byte, error) { return nil, errRun })
			if ran {
				return nil
			}
			return err
		}},
	} {
		for _, ending := range []string{"served", "cancelled"} {
			b.progress("  %s, %s", kind.name, ending)
			var small, large []float64
			for range rounds {
				small = append(small, timePerCaller(server, few, kind.call, ending == "cancelled"))
				large = append(large, timePerCaller(server, many, kind.call, ending == "cancelled"))
			}
			table += fmt.Sprintf("| %s, %s | %s | %s | %s |\n", kind.name, ending, summary(small), summary(large), ratio(median(large), median(small)))
		}
	}
	return result{sampling: fmt.Sprintf("Medians of %d rounds.", rounds), markdown: table}
}

// timePerCaller queues n callers behind a holder. It then releases that or cancels them, and returns the microseconds for each.
func timePerCaller(server *redistest.Server, n int, call callFunc, cancelled bool) float64 {
	server.Do("flushall")
	var queued atomic.Int64
	holder := newProcess(server)
	defer holder.crash()
	p := newProcess(server, interlock.WithObserver(func(_ context.Context, e interlock.Event) {
		if e.Kind == interlock.EventQueued && !e.Queued {
			queued.Add(1)
		}
	}))
	defer p.crash()
	held := take(holder.Mutex("one"))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			if err := call(ctx, p.Client); ctx.Err() == nil {
				check(err)
			}
		})
	}
	for queued.Load() < int64(n) {
		time.Sleep(time.Millisecond)
	}
	runtime.GC()
	started := time.Now()
	if cancelled {
		cancel()
	} else {
		release(held)
	}
	calls.Wait()
	return 1e6 * time.Since(started).Seconds() / float64(n)
}
