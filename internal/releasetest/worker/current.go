//go:build !released

package main

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/interlock/interlock"
)

func init() { maps.Copy(commands, newerCommands) }

// newerCommands need API that the first release lacks.
var newerCommands = map[string]command{
	"current": func(context.Context, *worker, []string) (string, error) { return "ok", nil },
	// turn LENGTH
	"turn": addOption(interlock.WithTurn),
	// priority HEAD-START
	"priority": addOption(interlock.WithPriority),
	// once KEEP answers with the record, or with a fence and then runs until finish. The result is that fence.
	"once": func(ctx context.Context, w *worker, args []string) (string, error) {
		keep, err := time.ParseDuration(args[0])
		if err != nil {
			return "", err
		}
		return w.inBackground(func(began func(string), finishing <-chan struct{}) (string, error) {
			result, _, err := w.locks.Once(name, keep).Do(ctx, func(ctx context.Context) ([]byte, error) {
				began(fenceOf(ctx))
				<-finishing
				return []byte(fenceOf(ctx)), nil
			})
			return "result " + string(result), err
		})
	},
	"forget": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.locks.Once(name, time.Hour).Forget(ctx)
	},
	// stand answers with its term once it is elected, and leads until finish.
	"stand": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return w.inBackground(func(began func(string), finishing <-chan struct{}) (string, error) {
			return "ok", w.locks.Election(name).Run(ctx, "value", func(ctx context.Context) error {
				began(fenceOf(ctx))
				<-finishing
				return nil
			})
		})
	},
	// leader answers with the term, or 0.
	"leader": func(ctx context.Context, w *worker, _ []string) (string, error) {
		leader, err := w.locks.Election(name).Leader(ctx)
		return fmt.Sprint(leader.Term), err
	},
	// capacity N
	"capacity": func(ctx context.Context, w *worker, args []string) (string, error) {
		n, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return "", err
		}
		return "ok", w.locks.SetCapacity(ctx, name, n, time.Hour)
	},
}

func addOption(option func(time.Duration) interlock.Option) command {
	return func(_ context.Context, w *worker, args []string) (string, error) {
		d, err := time.ParseDuration(args[0])
		w.options = append(w.options, option(d))
		return "ok", err
	}
}

func fenceOf(ctx context.Context) string { return fmt.Sprint(interlock.FromContext(ctx).Fence()) }
