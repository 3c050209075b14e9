package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/transport"
)

// retryPause is about how long to wait after a failure to reach Redis.
const retryPause = 500 * time.Millisecond

// A wait is the time that run may spend on connecting and on taking its lock.
type wait struct {
	limit   time.Duration
	started time.Time
	// throughOutages is set by an explicit --wait. Without one, a wrong address must not hang for ever.
	throughOutages bool
	announced      bool
}

func (w *wait) left() time.Duration {
	if w.limit == interlock.Forever {
		return w.limit
	}
	return w.limit - time.Since(w.started)
}

// retry calls try again for as long as it fails because of an outage, and the wait is not over.
func (w *wait) retry(ctx context.Context, try func() (again bool, err error)) error {
	for first := true; ; first = false {
		again, err := try()
		if !again || !isTemporary(err) {
			return err
		}
		if !w.throughOutages || w.left() <= 0 {
			return err
		}
		if first && isTerminal(os.Stderr) {
			printMessage("waiting for Redis: %v", err)
		}
		select {
		case <-time.After(min(transport.Jitter(retryPause), w.left())):
		case <-ctx.Done():
			return err
		}
	}
}

// isTemporary reports whether err may end without anyone changing the command or the server's settings.
func isTemporary(err error) bool {
	if err == nil || transport.Permanent(err) {
		return false
	}
	if errors.As(err, new(exit)) || errors.As(err, new(*tls.CertificateVerificationError)) {
		return false
	}
	for _, permanent := range []error{interlock.ErrInvalid, interlock.ErrWrongKey, interlock.ErrRunFailed, errIsSentinel} {
		if errors.Is(err, permanent) {
			return false
		}
	}
	// A failed handshake and a missing database have no types of their own.
	for _, text := range []string{"tls: ", "DB index", "SELECT is not allowed"} {
		if strings.Contains(err.Error(), text) {
			return false
		}
	}
	return true
}

// take calls lock until that has the lock, or cannot get it.
func (w *wait) take(ctx context.Context, c *connection, name string, lock func(limit interlock.Option) error) error {
	return w.retry(ctx, func() (bool, error) {
		err := w.tryThenWait(ctx, c, name, lock)
		return interlock.NeverRan(err), err
	})
}

// tryThenWait first calls lock without waiting, so that it can print who holds the lock before it waits.
func (w *wait) tryThenWait(ctx context.Context, c *connection, name string, lock func(limit interlock.Option) error) error {
	err := lock(interlock.WithMaxWait(0))
	if errors.Is(err, interlock.ErrLocked) && w.left() > 0 {
		busy := err
		w.announce(ctx, c, name)
		err = lock(interlock.WithMaxWait(max(w.left(), 0)))
		if errors.Is(err, context.DeadlineExceeded) && w.left() <= 0 {
			err = fmt.Errorf("%w; gave up after %v", busy, w.limit)
		}
	}
	if errors.Is(err, interlock.ErrLocked) || errors.Is(err, interlock.ErrQueueFull) {
		return exit{code: exitBusy, err: err}
	}
	return err
}

func (w *wait) announce(ctx context.Context, c *connection, name string) {
	if w.announced || !isTerminal(os.Stderr) {
		return
	}
	if state, err := c.Inspect(ctx, name); err == nil {
		w.announced = true
		printMessage("waiting for %v", state)
	}
}
