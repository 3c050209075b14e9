// Package inbox maintains one pub/sub connection, and reports when its subscriptions start and fail.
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
	// replyTimeout limits the wait for the first confirmation. The time that connecting took is added to it.
	replyTimeout = 2 * time.Second

	minPause = 50 * time.Millisecond
	maxPause = 5 * time.Second
)

var errRestarted = errors.New("the subscription was restarted")

// Owner holds the callbacks of an Inbox. They run on its goroutine and must not block.
type Owner struct {
	Message func(channel, payload string)
	// Subscribed is called after each confirmed subscription. Earlier messages may have been lost.
	Subscribed func(channel string)
	Failed     func(error)
	// Needed reports whether to reconnect after a failure. If it returns false, the next Add reconnects.
	Needed func() bool
}

// An Inbox is a subscription to a changing set of channels. Only Close waits for Redis.
type Inbox struct {
	rdb    redis.UniversalClient
	owner  Owner
	ctx    context.Context
	cancel context.CancelFunc
	// changed has an item when channels has changed.
	changed chan struct{}

	mu       sync.Mutex
	channels map[string]bool
	added    bool          // Add was called since the last call of shouldStop
	stopped  chan struct{} // nil while no goroutine runs
	drop     context.CancelCauseFunc
}

// New returns an Inbox that does nothing until Add.
func New(rdb redis.UniversalClient, owner Owner) *Inbox {
	ctx, cancel := context.WithCancel(context.Background())
	return &Inbox{rdb: rdb, owner: owner, ctx: ctx, cancel: cancel, changed: make(chan struct{}, 1), channels: map[string]bool{}}
}

// Add subscribes to a channel in the background, unless it is already subscribed or subscribing.
func (in *Inbox) Add(channel string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.added = true
	if !in.channels[channel] {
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

// Restart replaces the connection. Call it when the connection seems to get no messages.
func (in *Inbox) Restart() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.drop != nil {
		in.drop(errRestarted)
	}
}

// Close unsubscribes permanently. It waits until that is done or ctx ends.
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
		in.owner.Failed(err)
		if confirmed {
			pause = minPause
		}
		select {
		case <-time.After(pause):
		case <-in.ctx.Done():
			return
		}
		if in.shouldStop() {
			return
		}
	}
}

// shouldStop reports whether the goroutine should end instead of reconnecting. It calls Needed before
// it takes the mutex, because the owner may call Add while it holds its own mutex.
func (in *Inbox) shouldStop() bool {
	needed := in.owner.Needed()
	in.mu.Lock()
	defer in.mu.Unlock()
	needed, in.added = needed || in.added, false
	if !needed {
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
	go in.syncChannels(ctx, drop, pubsub, subscribed)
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
			confirmed = true
			if received.Kind == "subscribe" {
				in.owner.Subscribed(received.Channel)
			}
		case *redis.Message:
			in.owner.Message(received.Channel, received.Payload)
		}
	}
}

// syncChannels keeps a connection's subscriptions equal to in.channels until ctx ends.
func (in *Inbox) syncChannels(ctx context.Context, drop context.CancelCauseFunc, pubsub *redis.PubSub, subscribed map[string]bool) {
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
	in.signal() // This goroutine may have consumed a signal that was meant for the next connection.
}

// update subscribes and unsubscribes so that the connection has the channels in in.channels, and
// returns that set. subscribed is the set that the connection had before.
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
