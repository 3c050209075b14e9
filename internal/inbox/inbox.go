// Package inbox maintains a client's pub/sub connections, and reports when their subscriptions start and fail.
package inbox

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
)

const (
	// replyTimeout limits the wait for a confirmation, and in a Cluster the time before a quiet connection is tested.
	// The time that connecting took is added to it.
	replyTimeout = 2 * time.Second

	minPause = 50 * time.Millisecond
	maxPause = 5 * time.Second
)

// Kind is the kind of an Inbox's subscriptions.
type Kind int

// The kinds.
const (
	Plain Kind = iota
	// PlainInCluster and Sharded test their connection. A client then has several, so an echo through one says nothing about the others.
	PlainInCluster
	Sharded
)

var (
	errRestarted = errors.New("the subscription was restarted")
	errSlotMoved = errors.New("the slot of a subscription has moved")
)

// Owner holds the callbacks of an Inbox. They run on its goroutine and must not block.
type Owner struct {
	Message func(channel, payload string)
	// Subscribed is called after each confirmed subscription. Earlier messages may have been lost.
	Subscribed func(channel string)
	Failed     func(error)
	// Needed reports whether to reconnect after a failure. If it returns false, the next Add reconnects.
	Needed func() bool
	// Urgent, unless nil, reports whether the owner must learn at once when the server is back.
	Urgent func() bool
}

// An Inbox is a subscription to a changing set of channels. Only Close waits for Redis.
type Inbox struct {
	rdb    redis.UniversalClient
	kind   Kind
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
func New(rdb redis.UniversalClient, kind Kind, owner Owner) *Inbox {
	ctx, cancel := context.WithCancel(context.Background())
	return &Inbox{
		rdb:      rdb,
		kind:     kind,
		owner:    owner,
		ctx:      ctx,
		cancel:   cancel,
		changed:  make(chan struct{}, 1),
		channels: map[string]bool{},
	}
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

// run connects again after each failure, with a growing pause, until the inbox is closed or not needed.
func (in *Inbox) run(stopped chan struct{}) {
	defer close(stopped)
	hasWorked := false
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		confirmed, err := in.listen()
		if in.ctx.Err() != nil {
			return
		}
		in.owner.Failed(err)
		hasWorked = hasWorked || confirmed
		// A server that has no pub/sub, or refuses it, is not asked so often.
		isOutage := hasWorked && !transport.Permanent(err)
		if confirmed || (isOutage && in.owner.Urgent != nil && in.owner.Urgent()) {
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
	needed = needed || in.added // An Add since Needed returned has not started a goroutine, because this one runs.
	in.added = false
	if !needed {
		in.stopped = nil
	}
	return !needed
}

// listen runs one connection until it fails, and reports whether a subscription was confirmed on it.
func (in *Inbox) listen() (worked bool, err error) {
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
	worked, err = in.receive(ctx, pubsub, replyTimeout+time.Since(started))
	if cause := context.Cause(ctx); cause != nil { // The read failed only because the connection was dropped for this cause.
		err = cause
	}
	return worked, err
}

// receive reads from a connection until it fails, and reports whether a subscription was confirmed on it.
//
// A dead connection looks the same as a quiet one. So when a connection to a Cluster has been quiet for the
// timeout, receive sends a command. If the reply does not come within the timeout either, the connection has failed.
func (in *Inbox) receive(ctx context.Context, pubsub *redis.PubSub, timeout time.Duration) (worked bool, err error) {
	expectsReply := true
	for err == nil {
		limit := timeout
		if in.kind == Plain && !expectsReply {
			limit = 0 // No limit.
		}
		// Receive, unlike Channel, reports errors such as NOPERM.
		received, failure := pubsub.ReceiveTimeout(ctx, limit)
		switch received := received.(type) {
		case *redis.Subscription:
			worked = true
			expectsReply = false
			err = in.onSubscription(received)
		case *redis.Message:
			expectsReply = false
			in.owner.Message(received.Channel, received.Payload)
		}
		if os.IsTimeout(failure) && !expectsReply {
			// Leaving a channel that it never had tests the connection as PING would, and needs no further permission.
			err = pubsub.Unsubscribe(ctx, "")
			expectsReply = true
		} else if failure != nil {
			err = failure
		}
	}
	return worked, err
}

func (in *Inbox) onSubscription(s *redis.Subscription) error {
	switch s.Kind {
	case "subscribe":
		in.owner.Subscribed(s.Channel)
	case "sunsubscribe": // The server also sends this by itself.
		in.mu.Lock()
		defer in.mu.Unlock()
		if in.channels[s.Channel] {
			return errSlotMoved
		}
	}
	return nil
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
		err = in.send(ctx, pubsub.Subscribe, pubsub.SSubscribe, added)
	}
	if removed := onlyIn(subscribed, wanted); len(removed) > 0 && err == nil {
		err = in.send(ctx, pubsub.Unsubscribe, pubsub.SUnsubscribe, removed)
	}
	return wanted, err
}

// send runs a command for some channels. A sharded one must not name channels of different slots.
func (in *Inbox) send(ctx context.Context, plain, sharded func(context.Context, ...string) error, channels []string) (err error) {
	if in.kind != Sharded {
		return plain(ctx, channels...)
	}
	for i := 0; i < len(channels) && err == nil; i++ {
		err = sharded(ctx, channels[i])
	}
	return err
}

func onlyIn(these, others map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(these)), func(channel string) bool { return others[channel] })
}
