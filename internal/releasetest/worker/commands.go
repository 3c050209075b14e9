package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/interlock/interlock"
)

// Each test has a server to itself, so one name is enough.
const (
	name     = "job"
	capacity = 3
)

type command func(ctx context.Context, w *worker, args []string) (answer string, err error)

// commands are those of every release. One that gets a lease answers with its fence.
var commands = map[string]command{
	// lock KIND [MINIMUM-HOLD]
	"lock": func(ctx context.Context, w *worker, args []string) (string, error) {
		var minHold time.Duration
		if len(args) > 1 {
			var err error
			if minHold, err = time.ParseDuration(args[1]); err != nil {
				return "", err
			}
		}
		return w.keep(w.acquire(ctx, args[0], interlock.WithMinHold(minHold)))
	},
	// try KIND
	"try": func(ctx context.Context, w *worker, args []string) (string, error) {
		return w.keep(w.acquire(ctx, args[0], interlock.WithMaxWait(0)))
	},
	"unlock": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.lease.Unlock(ctx)
	},
	"extend": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.lease.Extend(ctx, time.Hour)
	},
	"await-end": func(_ context.Context, w *worker, _ []string) (string, error) {
		<-w.lease.Context().Done()
		return "ok", w.lease.Err()
	},
	"upgrade": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return w.keep(w.lease, w.locks.RWMutex(name).Upgrade(ctx, w.lease))
	},
	"downgrade": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.locks.RWMutex(name).Downgrade(ctx, w.lease)
	},
	"detach": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return w.lease.Detach(ctx)
	},
	// resume HANDLE
	"resume": func(ctx context.Context, w *worker, args []string) (string, error) {
		return w.keep(w.locks.Resume(ctx, args[0]))
	},
	// retake KIND HOLD-TIME takes the lock again and again, until finish.
	"retake": func(ctx context.Context, w *worker, args []string) (string, error) {
		holdTime, err := time.ParseDuration(args[1])
		if err != nil {
			return "", err
		}
		return w.inBackground(func(began func(string), finishing <-chan struct{}) (string, error) {
			for {
				lease, err := w.acquire(ctx, args[0], interlock.WithMinHold(0))
				if err != nil {
					return "", err
				}
				began("ok")
				select {
				case <-finishing:
					return "ok", lease.Unlock(ctx)
				case <-time.After(holdTime):
				}
				if err := lease.Unlock(ctx); err != nil {
					return "", err
				}
			}
		})
	},
	"finish": func(_ context.Context, w *worker, _ []string) (string, error) { return w.finish() },
	"inspect": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return encode(w.locks.Inspect(ctx, name))
	},
	"list": func(ctx context.Context, w *worker, _ []string) (string, error) {
		for state, err := range w.locks.List(ctx, "") {
			return encode(state, err)
		}
		return "none", nil
	},
	// break FENCE
	"break": func(ctx context.Context, w *worker, args []string) (string, error) {
		fence, err := strconv.ParseInt(args[0], 10, 64)
		if err != nil {
			return "", err
		}
		found, err := w.locks.Break(ctx, name, fence)
		return strconv.FormatBool(found), err
	},
}

// acquire takes mutex, queue, write, read or permits:N. Only some have metadata, which may change how a lock is stored.
func (w *worker) acquire(ctx context.Context, kind string, option interlock.Option) (*interlock.Lease, error) {
	plain := append([]interlock.Option{option}, w.options...)
	withMetadata := append([]interlock.Option{interlock.WithMetadata(map[string]string{"job": "a b&c=d"})}, plain...)
	switch kind {
	case "mutex":
		return w.locks.Mutex(name, plain...).Lock(ctx)
	case "queue":
		return w.locks.Queue(name, withMetadata...).Lock(ctx)
	case "write":
		return w.locks.RWMutex(name, plain...).Lock(ctx)
	case "read":
		return w.locks.RWMutex(name, plain...).RLock(ctx)
	}
	permits, err := strconv.ParseInt(strings.TrimPrefix(kind, "permits:"), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("unknown kind %q", kind)
	}
	return w.locks.Semaphore(name, capacity, withMetadata...).Acquire(ctx, permits)
}

// inBackground starts a job. It answers with the job's first call of began, or else with its outcome.
func (w *worker) inBackground(job func(began func(answer string), finishing <-chan struct{}) (string, error)) (string, error) {
	var (
		answer string
		err    error
		once   sync.Once
	)
	first, finishing, ended := make(chan string), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		answer, err = job(func(answer string) { once.Do(func() { first <- answer }) }, finishing)
	}()
	w.finish = func() (string, error) {
		close(finishing)
		<-ended
		return answer, err
	}
	select {
	case answer := <-first:
		return answer, nil
	case <-ended:
		return answer, err
	}
}

func (w *worker) keep(lease *interlock.Lease, err error) (fence string, _ error) {
	if err != nil {
		return "", err
	}
	w.lease = lease
	return strconv.FormatInt(lease.Fence(), 10), nil
}

func encode(state interlock.State, err error) (string, error) {
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(state)
	return string(text), err
}
