// Package inbox keeps one pub/sub connection subscribed, and says when it is not.
package inbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// replyTimeout bounds the wait for the first confirmation, beyond what connecting took.
	replyTimeout = 2 * time.Second

	minPause = 50 * time.Millisecond
	maxPause = 5 * time.Second
)

var errRestarted = errors.New("the subscription was restarted")

// Owner holds the callbacks of an Inbox. They run on its goroutine and must not block.
type Owner struct {
	Message func(channel, payload string)
	// Subscribed follows each confirmed subscription. Earlier messages may be lost.
	Subscribed func(channel string)
	Failed     func(error)
	// Needed reports whether to try again after a failure. If not, the next Add does.
	Needed func() bool
}

// An Inbox is a subscription to a changing set of channels. No method but Close waits for Redis.
type Inbox struct {
	rdb    redis.UniversalClient
	owner  Owner
	ctx    context.Context
	cancel context.CancelFunc
	// changed has an item when channels has changed.
	changed chan struct{}

	mu       sync.Mutex
	channels map[string]bool
	added    bool          // since the owner was last asked whether it is needed
	stopped  chan struct{} // nil while no goroutine runs
	drop     context.CancelCauseFunc
}

// New returns an Inbox that does nothing until Add.
func New(rdb redis.UniversalClient, owner Owner) *Inbox {
	ctx, cancel := context.WithCancel(context.Background())
	return &Inbox{rdb: rdb, owner: owner, ctx: ctx, cancel: cancel, changed: make(chan struct{}, 1), channels: map[string]bool{}}
}

// Add subscribes to a channel in the background, unless that has begun.
func (in *Inbox) Add(channel string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.added = true; !in.channels[channel] {
		in.channels[channel] = true
		in.signal()
	}
	if in.stopped == nil && in.ctx.Err() == nil {
		in.stopped = make(chan struct{})
		go in.run(in.stopped)
	}
}

// Remove unsubscribes from a channel in the background.
func (in *Inbox) Remove(channel string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.channels, channel)
	in.signal()
}

func (in *Inbox) signal() {
	select {
	case in.changed <- struct{}{}:
	default:
	}
}

// Restart replaces a connection that may have gone deaf.
func (in *Inbox) Restart() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.drop != nil {
		in.drop(errRestarted)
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

func (in *Inbox) run(stopped chan struct{}) {
	defer close(stopped)
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		confirmed, err := in.listen()
		if in.ctx.Err() != nil {
			return
		}
		if in.owner.Failed(err); confirmed {
			pause = minPause
		}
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

// retire reports whether the goroutine is to end. The owner is not asked under the
// mutex, since it may call Add under its own.
func (in *Inbox) retire() bool {
	needed := in.owner.Needed()
	in.mu.Lock()
	defer in.mu.Unlock()
	if needed, in.added = needed || in.added, false; !needed {
		in.stopped = nil
	}
	return !needed
}

// listen runs one connection until it fails, and reports whether a subscription was confirmed on it.
func (in *Inbox) listen() (confirmed bool, err error) {
	ctx, drop := context.WithCancelCause(in.ctx)
	in.mu.Lock()
	in.drop = drop
	in.mu.Unlock()
	pubsub := in.rdb.Subscribe(ctx)
	defer pubsub.Close()
	// Only closing interrupts a read.
	defer context.AfterFunc(ctx, func() { _ = pubsub.Close() })()
	defer drop(nil)

	started := time.Now()
	subscribed, err := in.update(ctx, pubsub, nil)
	if err != nil {
		return false, err
	}
	go in.follow(ctx, drop, pubsub, subscribed)
	// Receive, unlike Channel, reports errors such as NOPERM.
	for timeout := replyTimeout + time.Since(started); ; timeout = 0 {
		received, err := pubsub.ReceiveTimeout(ctx, timeout)
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return confirmed, err
		}
		switch received := received.(type) {
		case *redis.Subscription:
			if confirmed = true; received.Kind == "subscribe" {
				in.owner.Subscribed(received.Channel)
			}
		case *redis.Message:
			in.owner.Message(received.Channel, received.Payload)
		}
	}
}

// follow keeps a connection's channels up to date until ctx ends.
func (in *Inbox) follow(ctx context.Context, drop context.CancelCauseFunc, pubsub *redis.PubSub, subscribed map[string]bool) {
	for ctx.Err() == nil {
		select {
		case <-in.changed:
			var err error
			if subscribed, err = in.update(ctx, pubsub, subscribed); err != nil {
				drop(err)
			}
		case <-ctx.Done():
		}
	}
	in.signal() // It may have taken a signal that was meant for its successor.
}

// update changes a connection's channels from those given to those that are wanted, and returns these.
func (in *Inbox) update(ctx context.Context, pubsub *redis.PubSub, subscribed map[string]bool) (wanted map[string]bool, err error) {
	in.mu.Lock()
	wanted = maps.Clone(in.channels)
	in.mu.Unlock()
	if added := onlyIn(wanted, subscribed); len(added) > 0 {
		err = pubsub.Subscribe(ctx, added...)
	}
	if removed := onlyIn(subscribed, wanted); len(removed) > 0 && err == nil {
		err = pubsub.Unsubscribe(ctx, removed...)
	}
	return wanted, err
}

func onlyIn(these, others map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(these)), func(channel string) bool { return others[channel] })
}
