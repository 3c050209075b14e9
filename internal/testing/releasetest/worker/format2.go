//go:build !format1

package main

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"strconv"
	"time"

	"github.com/interlock/interlock"
)

func init() { maps.Copy(commands, format2Commands) }

// format2Commands need API that the format 1 release does not have.
var format2Commands = map[string]command{
	// turn LENGTH
	"turn": addOption(interlock.WithTurn),
	// priority HEAD-START
	"priority": addOption(interlock.WithPriority),
	// once RETENTION answers with the recorded result, if there is one. Otherwise it answers with
	// its fence, and runs until finish or fail. The result that it records is that fence.
	"once": func(ctx context.Context, w *worker, args []string) (string, error) {
		retention, err := time.ParseDuration(args[0])
		if err != nil {
			return "", err
		}
		return w.inBackground(func(started func(string), stop <-chan error) (string, error) {
			result, _, err := w.locks.Once(w.lockName, retention, w.options...).Do(ctx, func(ctx context.Context) ([]byte, error) {
				started(fenceOf(ctx))
				return []byte(fenceOf(ctx)), <-stop
			})
			return "result " + string(result), err
		})
	},
	"forget": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.locks.Once(w.lockName, time.Hour).Forget(ctx)
	},
	// campaign runs for election. It answers with its term when it is elected, and leads until finish.
	"campaign": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return w.inBackground(func(started func(string), stop <-chan error) (string, error) {
			return "ok", w.locks.Election(w.lockName).Run(ctx, "value of "+w.owner, func(ctx context.Context) error {
				started(fenceOf(ctx))
				return <-stop
			})
		})
	},
	// leader answers with the present leader.
	"leader": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return describeLeader(w.locks.Election(w.lockName).Leader(ctx))
	},
	// observe answers with the next leader that Observe yields. All observe commands share one call of Observe.
	"observe": func(ctx context.Context, w *worker, _ []string) (string, error) {
		if w.nextLeader == nil {
			next, _ := iter.Pull2(w.locks.Election(w.lockName).Observe(ctx)) // It runs until the process ends.
			w.nextLeader = func() (string, error) {
				leader, err, _ := next() // Observe yields an error before it ends.
				return describeLeader(leader, err)
			}
		}
		return w.nextLeader()
	},
	"reset-capacity": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.locks.ResetCapacity(ctx, w.lockName)
	},
	// capacity N
	"capacity": func(ctx context.Context, w *worker, args []string) (string, error) {
		n, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return "", err
		}
		return "ok", w.locks.SetCapacity(ctx, w.lockName, n, time.Hour)
	},
}

func describeLeader(leader interlock.Leader, err error) (string, error) {
	if leader == (interlock.Leader{}) {
		return "none", err
	}
	return fmt.Sprintf("%s, term %d, %s", leader.Owner, leader.Term, leader.Value), err
}

// addOption returns a command that adds an option to every lock that the worker takes later.
func addOption(option func(time.Duration) interlock.Option) command {
	return func(_ context.Context, w *worker, args []string) (string, error) {
		d, err := time.ParseDuration(args[0])
		w.options = append(w.options, option(d))
		return "ok", err
	}
}

func fenceOf(ctx context.Context) string { return fmt.Sprint(interlock.FromContext(ctx).Fence()) }
