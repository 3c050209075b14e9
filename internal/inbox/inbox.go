// Package inbox keeps one pub/sub subscription alive and knows when it is not.
//
// A subscription can go deaf without an error: its connection is black-holed, or
// stays on a deposed primary. A PING proves too little, so the owner has an echo
// published the way that real messages are, and an inbox that misses it starts anew.
package inbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// quiet is how long without a message or a probe makes a probe worthwhile.
	quiet = 500 * time.Millisecond
	// replyTimeout bounds the wait for a confirmation or an echo.
	replyTimeout = 2 * time.Second

	minPause = 50 * time.Millisecond
	maxPause = 5 * time.Second
)

var errDeaf = errors.New("a published message did not arrive")

// Owner holds the callbacks of an Inbox. They run on its goroutine and must not block.
type Owner struct {
	Message func(payload string)
	// Subscribed follows each confirmed subscription. Earlier messages may be lost.
	Subscribed func()
	Failed     func(error)
	// Needed reports whether to try again after a failure. If not, Open does.
	Needed func() bool
}

// Inbox is a subscription to one channel.
type Inbox struct {
	rdb     redis.UniversalClient
	channel string
	owner   Owner
	ctx     context.Context
	cancel  context.CancelFunc

	mu            sync.Mutex
	stopped       chan struct{} // nil while no goroutine runs
	drop          context.CancelCauseFunc
	since         time.Time // zero while not subscribed
	heard, probed time.Time
	deaf          bool // an echo was missed, and nothing has arrived since
}

// New returns an Inbox that does nothing until Open.
func New(rdb redis.UniversalClient, channel string, owner Owner) *Inbox {
	ctx, cancel := context.WithCancel(context.Background())
	return &Inbox{rdb: rdb, channel: channel, owner: owner, ctx: ctx, cancel: cancel}
}

// Open starts subscribing in the background, unless that has begun.
func (in *Inbox) Open() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stopped == nil && in.ctx.Err() == nil {
		in.stopped = make(chan struct{})
		go in.run(in.stopped)
	}
}

// Close unsubscribes for good, and waits for that until ctx ends.
func (in *Inbox) Close(ctx context.Context) {
	in.cancel()
	in.mu.Lock()
	stopped := in.stopped
	in.mu.Unlock()
	if stopped != nil {
		select {
		case <-stopped:
		case <-ctx.Done():
		}
	}
}

// Listening reports whether messages can be expected to arrive.
func (in *Inbox) Listening() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return !in.since.IsZero() && !in.deaf
}

// SubscribedSince reports whether the current subscription began at t or later.
func (in *Inbox) SubscribedSince(t time.Time) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return !in.since.Before(t)
}

// Probe reports whether the caller should have an echo published, and then call Expect.
func (in *Inbox) Probe() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.since.IsZero() || time.Since(in.heard) < quiet || time.Since(in.probed) < quiet {
		return false
	}
	in.probed = time.Now()
	return true
}

// Expect says that a message was published after the time given.
func (in *Inbox) Expect(published time.Time) {
	time.AfterFunc(replyTimeout, func() {
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.heard.Before(published) && !in.since.IsZero() && !in.since.After(published) {
			in.deaf = true
			in.drop(errDeaf)
		}
	})
}

func (in *Inbox) run(stopped chan struct{}) {
	defer close(stopped)
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		err := in.listen()
		in.mu.Lock()
		if !in.since.IsZero() {
			pause, in.since = minPause, time.Time{}
		}
		in.mu.Unlock()
		if in.ctx.Err() != nil {
			return
		}
		in.owner.Failed(err)
		select {
		case <-time.After(pause):
		case <-in.ctx.Done():
			return
		}
		if in.retire() {
			return
		}
	}
}

func (in *Inbox) retire() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.owner.Needed() {
		return false
	}
	in.stopped = nil
	return true
}

// listen runs one subscription until it fails.
func (in *Inbox) listen() error {
	ctx, drop := context.WithCancelCause(in.ctx)
	defer drop(nil)
	pubsub := in.rdb.Subscribe(ctx)
	defer pubsub.Close()
	// Only closing interrupts a read.
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()

	if err := pubsub.Subscribe(ctx, in.channel); err != nil {
		return err
	}
	// Receive, unlike Channel, reports errors such as NOPERM.
	for timeout := replyTimeout; ; timeout = 0 {
		received, err := pubsub.ReceiveTimeout(ctx, timeout)
		if err != nil {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			in.mu.Lock()
			in.since, in.drop = time.Now(), drop
			in.mu.Unlock()
			in.owner.Subscribed()
		case *redis.Message:
			in.mu.Lock()
			in.heard, in.deaf = time.Now(), false
			in.mu.Unlock()
			in.owner.Message(received.Payload)
		}
	}
}
