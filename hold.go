package interlock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

var (
	errBroken   = because(ErrLeaseLost, "it was broken")
	errVanished = because(ErrLeaseLost, "Redis no longer has it")
)

// A hold is one token's life: asking, waiting, holding, and being released. Once
// granted it carries one Lease, or several through re-entry.
type hold struct {
	*lock
	token string
	// ctx has the values of the acquiring call, for its lease and its events.
	ctx context.Context
	// over is closed when cause is set.
	over      chan struct{}
	untouched atomic.Bool // the request that was given up turned out never to have run
	announced atomic.Bool // a message told of a holder about to expire

	mu          sync.Mutex
	news        chan *reply // a grant's message, or nil for "ask"; see mailbox
	cause       error
	leases      []*Lease
	entered     bool   // Redis may have an entry for the token
	undo        string // the operation that took the entry back, once one was sent
	undoneTwice bool   // a late acquire caused a second release
	received    bool   // a caller has had one of its leases, so the minimum hold applies
	closing     bool   // the client is shutting down
	retired     bool   // the client has closed: no more renewals

	terms     terms
	confirmed int64 // the latest sequence that Redis is known to have
	upgrading bool  // terms.mode is only wanted so far
	since     time.Time
	trusted   time.Time
	expires   int64         // the deadline behind trusted, on the server's clock
	longest   time.Duration // the longest extension that Redis may have seen
	timer     *time.Timer   // nil until granted
	unsure    bool          // a message may have been missed
	renewing  *transport.Call
	failure   error // of the latest renewal
}

func newHold(ctx context.Context, k *lock) *hold {
	return &hold{
		lock: k, token: newToken(), ctx: ctx, terms: terms{mode: k.mode}, longest: k.ttl,
		over: make(chan struct{}),
	}
}

// join sends the request that may give the token an entry. A copy that lands
// after the token was given up is taken back again.
func (h *hold) join(ctx context.Context, req request) reply {
	req.key, req.late = h.key, h
	r := h.client.call(ctx, h.over, req)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.entered = r.uncertain || r.holds() || r.status == statusQueued
	return r
}

// mailbox is made on demand, since most holds never wait.
func (h *hold) mailbox() chan *reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.news == nil {
		h.news = make(chan *reply, 1)
	}
	return h.news
}

func (h *hold) tell(message *reply) {
	select {
	case h.mailbox() <- message:
	default: // The waiter will ask, and so learn this too.
	}
}

func (h *hold) listen(ctx context.Context) (message *reply, err error) {
	select {
	case message := <-h.mailbox():
		return message, nil
	case <-ctx.Done():
		return nil, contextError(ctx)
	case <-h.over:
		return nil, errStopped
	}
}

// explain replaces errStopped with the reason why the hold ended.
func (h *hold) explain(err error) error {
	if !errors.Is(err, errStopped) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.cause
}

// begin turns a grant into a lease.
func (h *hold) begin(grant reply, started time.Time) (*Lease, error) {
	lease := newLease(h.ctx, h.name, h)
	h.mu.Lock()
	if h.cause != nil {
		h.mu.Unlock()
		return nil, errStopped
	}
	h.leases = append(h.leases, lease)
	h.terms.stamp, h.terms.fence = grant.stamp, grant.fence
	grant.deadline = min(grant.deadline, h.limit())
	h.since, h.trusted, h.expires = time.Now(), grant.trusted(), grant.deadline
	h.confirmed = h.terms.sequence
	h.unsure = h.client.inbox.SubscribedSince(grant.sent)
	h.timer = time.AfterFunc(h.untilTick(), h.tick)
	h.report(Event{Kind: EventAcquired, Waited: h.since.Sub(started)})
	h.mu.Unlock()
	return lease, nil
}

// heldMode is the mode that the holder may rely on. It needs h.mu.
func (h *hold) heldMode() Mode {
	if h.upgrading {
		return ModeRead
	}
	return h.terms.mode
}

// describeEvent fills in what every event of a hold has. It needs h.mu.
func (h *hold) describeEvent(e Event) Event {
	e.Name, e.Mode, e.Fence, e.Time = h.name, h.heldMode(), h.terms.fence, time.Now()
	if e.Kind != EventAcquired {
		e.Held = e.Time.Sub(h.since)
	}
	return e
}

// report needs h.mu, which keeps a hold's events in order.
func (h *hold) report(e Event) {
	if h.client.reporter.active() {
		h.client.reporter.report(h.ctx, h.describeEvent(e))
	}
}

// end reports whether it was the first to end the hold. It needs h.mu.
func (h *hold) end(cause error) bool {
	if h.cause != nil {
		return false
	}
	h.cause = cause
	close(h.over)
	if h.timer != nil {
		h.timer.Stop()
	}
	return true
}

// lose ends the hold and tells its leases. It does not release: the holder may
// still be stopping, and what is left of the lease in Redis is its time to do so.
func (h *hold) lose(cause error) {
	h.mu.Lock()
	h.loseLocked(cause)
	leases := slices.Clone(h.leases) // Even if another goroutine is telling them just now.
	h.mu.Unlock()
	h.cancel(leases)
}

func (h *hold) loseLocked(cause error) []*Lease {
	if !h.end(named(h.name, cause)) || len(h.leases) == 0 {
		return nil
	}
	h.report(Event{Kind: EventLost, Err: h.cause})
	return slices.Clone(h.leases)
}

// cancel tells the leases that loseLocked returned. It must not be called under h.mu.
func (h *hold) cancel(leases []*Lease) {
	for _, lease := range leases {
		lease.cancel(h.cause)
	}
	if len(leases) > 0 {
		h.client.forget(h)
	}
}

// live runs fn under h.mu if the hold can still be trusted, and otherwise returns
// why not. It reads the clock, because after a pause the timer may be yet to fire.
func (h *hold) live(fn func() error) error {
	h.mu.Lock()
	var lost []*Lease
	if h.cause == nil && !time.Now().Before(h.trusted) {
		lost = h.loseLocked(h.expiryCause())
	}
	err := h.cause
	if err == nil && fn != nil {
		err = fn()
	}
	h.mu.Unlock()
	h.cancel(lost)
	return err
}

func (h *hold) err() error { return h.live(nil) }

func (h *hold) deadline() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.trusted
}

func (h *hold) fence() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.terms.fence
}

// interrupt fails a waiter, or asks a holder to stop.
func (h *hold) interrupt() {
	h.mu.Lock()
	h.closing = true
	if h.timer == nil {
		h.end(ErrClosed)
	}
	leases := slices.Clone(h.leases)
	h.mu.Unlock()
	for _, lease := range leases {
		lease.cancel(named(h.name, ErrClosed))
	}
}
