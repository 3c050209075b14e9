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

const (
	// retryPause is about how long to wait after a failure to reach Redis.
	retryPause = 500 * time.Millisecond
	// announceAfter is how long a wait must last before run says what it waits for. It is longer than the grace period of a new server.
	announceAfter = 500 * time.Millisecond
	// cleanupTime is how long a run that got no lock waits for Redis to confirm that it has left the queue.
	cleanupTime = 250 * time.Millisecond
)

// A wait is the time that run may spend on connecting and on taking its lock.
type wait struct {
	// limited is set by an explicit --wait. Without one, run waits for the lock for ever. But it does
	// not wait for Redis at the start, because a wrong address must not hang for ever.
	limited bool
	limit   time.Duration
	started time.Time
	// gaveUp is set if the wait has ended without the lock.
	gaveUp bool
}

func (w *wait) left() time.Duration { return w.limit - time.Since(w.started) }

// connect keeps trying for all of the wait. With no limit, or a limit of 0, it makes one attempt.
func (w *wait) connect(s *server, options []interlock.ClientOption) (*connection, error) {
	if w.limit == 0 {
		return s.connect(options...)
	}
	var failure error
	for w.left() > 0 || failure == nil {
		c, err := s.connectWithin(min(connectTimeout, w.left()), options...)
		if !isTemporary(err) {
			return c, err
		}
		if failure == nil && isTerminal(os.Stderr) {
			printMessage("waiting for Redis: %v", err)
		}
		// An attempt that the end of the wait has cut short says less than the one before it.
		if failure == nil || w.left() > 0 {
			failure = err
		}
		time.Sleep(min(transport.Jitter(retryPause), w.left()))
	}
	return nil, failure
}

// isTemporary reports whether err may end without anyone changing the command or the server's settings.
func isTemporary(err error) bool {
	if err == nil || transport.Permanent(err) {
		return false
	}
	if errors.As(err, new(exit)) || errors.As(err, new(*tls.CertificateVerificationError)) {
		return false
	}
	if errors.Is(err, errIsSentinel) {
		return false
	}
	// A failed handshake and a missing database have no types of their own.
	for _, text := range []string{"tls: ", "DB index", "SELECT is not allowed"} {
		if strings.Contains(err.Error(), text) {
			return false
		}
	}
	return true
}

// maxWait gives the rest of the wait to the library, which keeps trying through an outage for that long.
func (w *wait) maxWait() interlock.Option {
	switch {
	case !w.limited:
		return interlock.WithMaxWait(interlock.Forever)
	case w.limit == 0:
		return interlock.WithMaxWait(0)
	}
	return interlock.WithMaxWait(max(w.left(), time.Nanosecond)) // With 0, the attempt would have no limit.
}

// failed returns the exit for a call that has not got the lock.
func (w *wait) failed(err error) error {
	w.gaveUp = true
	if w.limit > 0 && w.left() <= 0 {
		err = fmt.Errorf("%w; gave up after %v", err, w.limit)
	}
	if errors.Is(err, transport.ErrEvicts) { // It is ErrInvalid, but the usage is not wrong.
		return exit{code: exitUnavailable, err: fmt.Errorf("%w, which is --grace-period 0 here", err)}
	}
	if errors.Is(err, interlock.ErrLocked) || errors.Is(err, interlock.ErrQueueFull) {
		return exit{code: exitBusy, err: err}
	}
	return err
}

// disconnect closes c. After a wait that has failed there is no lock to release, and so a server that
// hangs must not delay the exit. What the wait has left in Redis expires.
func (w *wait) disconnect(c *connection) {
	if !w.gaveUp {
		c.close()
		return
	}
	_ = within(cleanupTime, func(context.Context) error {
		c.close()
		return nil
	})
}

// announceWait prints on a terminal who holds the lock, unless end is called soon. end may be called again.
func announceWait(c *connection, name string) (end func()) {
	if !isTerminal(os.Stderr) {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		select {
		case <-time.After(announceAfter):
			if state, err := c.Inspect(ctx, name); err == nil {
				printMessage("waiting for %s", describeWait(state))
			}
		case <-ctx.Done():
		}
	}()
	return cancel
}

func describeWait(state interlock.State) string {
	if len(state.Holders) == 0 && state.Capacity == nil {
		return state.String() + "; Redis may be in its grace period after a restart or a failover"
	}
	return state.String()
}
