package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/interlock/interlock"
)

// capacity is the capacity that the worker's semaphore is built with.
const capacity = 3

// errJobFailed is the outcome that the command fail passes to the background job.
var errJobFailed = errors.New("the test made the job fail")

type command func(ctx context.Context, w *worker, args []string) (answer string, err error)

// commands work in every build. A command that gets a lease answers with its fence.
var commands = map[string]command{
	// library-dir answers with the directory that the library was compiled from.
	"library-dir": func(context.Context, *worker, []string) (string, error) {
		function := runtime.FuncForPC(reflect.ValueOf(interlock.New).Pointer())
		file, _ := function.FileLine(function.Entry())
		return filepath.Dir(file), nil
	},
	// lock KIND [MINIMUM-HOLD]
	"lock": func(ctx context.Context, w *worker, args []string) (string, error) {
		var minHold time.Duration
		if len(args) > 1 {
			var err error
			if minHold, err = time.ParseDuration(args[1]); err != nil {
				return "", err
			}
		}
		return w.setLease(w.acquire(ctx, args[0], interlock.WithMinHold(minHold)))
	},
	// try KIND
	"try": func(ctx context.Context, w *worker, args []string) (string, error) {
		return w.setLease(w.acquire(ctx, args[0], interlock.WithMaxWait(0)))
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
		return w.setLease(w.lease, w.locks.RWMutex(w.lockName).Upgrade(ctx, w.lease))
	},
	"downgrade": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return "ok", w.locks.RWMutex(w.lockName).Downgrade(ctx, w.lease)
	},
	"detach": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return w.lease.Detach(ctx)
	},
	// resume HANDLE
	"resume": func(ctx context.Context, w *worker, args []string) (string, error) {
		return w.setLease(w.locks.Resume(ctx, args[0]))
	},
	// retake KIND HOLD-TIME takes and releases the lock in a loop, until finish. It answers after the first grant.
	"retake": func(ctx context.Context, w *worker, args []string) (string, error) {
		holdTime, err := time.ParseDuration(args[1])
		if err != nil {
			return "", err
		}
		return w.inBackground(func(started func(string), stop <-chan error) (string, error) {
			for {
				lease, err := w.acquire(ctx, args[0], interlock.WithMinHold(0))
				if err != nil {
					return "", err
				}
				started("ok")
				select {
				case outcome := <-stop:
					return "ok", errors.Join(outcome, lease.Unlock(ctx))
				case <-time.After(holdTime):
				}
				if err := lease.Unlock(ctx); err != nil {
					return "", err
				}
			}
		})
	},
	// finish lets the background job succeed.
	"finish": func(_ context.Context, w *worker, _ []string) (string, error) { return w.stopJob(nil) },
	// fail makes the background job return an error.
	"fail": func(_ context.Context, w *worker, _ []string) (string, error) { return w.stopJob(errJobFailed) },
	"inspect": func(ctx context.Context, w *worker, _ []string) (string, error) {
		return encode(w.locks.Inspect(ctx, w.lockName))
	},
	"list": func(ctx context.Context, w *worker, _ []string) (string, error) {
		for state, err := range w.locks.List(ctx, w.lockName) {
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
		found, err := w.locks.Break(ctx, w.lockName, fence)
		return strconv.FormatBool(found), err
	},
}

// acquire takes a lock of one kind: mutex, queue, write, read or permits:N.
// Only some kinds get metadata, because metadata may change how a lock is stored.
func (w *worker) acquire(ctx context.Context, kind string, option interlock.Option) (*interlock.Lease, error) {
	plain := append([]interlock.Option{option}, w.options...)
	withMetadata := append([]interlock.Option{interlock.WithMetadata(map[string]string{"job": "a b&c=d"})}, plain...)
	switch kind {
	case "mutex":
		return w.locks.Mutex(w.lockName, plain...).Lock(ctx)
	case "queue":
		return w.locks.Queue(w.lockName, withMetadata...).Lock(ctx)
	case "write":
		return w.locks.RWMutex(w.lockName, plain...).Lock(ctx)
	case "read":
		return w.locks.RWMutex(w.lockName, plain...).RLock(ctx)
	}
	permits, err := strconv.ParseInt(strings.TrimPrefix(kind, "permits:"), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("unknown kind %q", kind)
	}
	return w.locks.Semaphore(w.lockName, capacity, withMetadata...).Acquire(ctx, permits)
}

// inBackground runs a job on its own goroutine. It returns when the job first calls started, with
// that call's answer. If the job ends before that, it returns the job's own answer.
// The commands finish and fail send their outcome on stop.
func (w *worker) inBackground(job func(started func(answer string), stop <-chan error) (string, error)) (string, error) {
	var (
		answer string
		err    error
		once   sync.Once
	)
	firstAnswer, stop, ended := make(chan string), make(chan error, 1), make(chan struct{})
	go func() {
		defer close(ended)
		answer, err = job(func(answer string) { once.Do(func() { firstAnswer <- answer }) }, stop)
	}()
	w.stopJob = func(outcome error) (string, error) {
		stop <- outcome
		<-ended
		return answer, err
	}
	select {
	case answer := <-firstAnswer:
		return answer, nil
	case <-ended:
		return answer, err
	}
}

// setLease makes a new lease the one that later commands act on, and returns its fence.
func (w *worker) setLease(lease *interlock.Lease, err error) (fence string, _ error) {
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
