// Package transport takes calls to Redis. All retries are made here.
//
// go-redis cannot interrupt a read, and it repeats commands without saying so. Therefore a sender
// goroutine runs each call, so that its caller can stop waiting. And go-redis sends each attempt
// only once, so that the caller knows what may have run.
//
// There is a lane for each destination, with a small window of batches in flight. All other calls
// wait in the lane, where they can be withdrawn, batched and overtaken. In go-redis's pool none of
// that is possible. No call waits for a batch to fill up. Large calls have a lane of their own.
package transport

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/wire"
)

const (
	maxIdleSenders = 4
	// laneLifetime is how long a lane is remembered after its last batch.
	laneLifetime = time.Minute
)

var errWithdrawn = errors.New("the request was withdrawn")

// A Call is a [wire.Call] on its way to Redis. Running it twice must be harmless.
type Call struct {
	*wire.Call
	transport *Transport
	onResult  func(*wire.Result)
	started   time.Time

	// The rest is under transport.mu.
	state     callState
	priority  wire.Priority
	deadline  time.Time
	replySize int
	backlog   *backlog    // in the state waiting
	links     links       // its place in a queue of that backlog
	heapIndex int         // and in backlog.expiring
	backOff   *time.Timer // in the state backingOff
	latest    *batch      // has its latest attempt
	// firstAnswered is when the first attempt that got a reply was sent. The time for replicas counts from then.
	firstAnswered time.Time
	// unreplicated is the reply "done" of an attempt that lacked its replicas.
	unreplicated *wire.Result

	attempts     int
	inFlight     int // attempts without an outcome
	timeouts     int // attempts that were sent because another got no reply in time
	failures     int
	mayHaveRun   bool // an attempt that failed may have run
	goesAlone    bool // it has shared a command that failed, or that skipped it
	missedScript bool // the server did not have the script
}

type callState uint8

const (
	waiting    callState = iota // in a queue of its lane
	sent                        // its latest attempt is in flight
	backingOff                  // after an error
	delayed                     // in a list of epochWaiters
	withdrawn                   // but attempts are still in flight
	finished                    // it has had its final result
)

// Transport sends calls. It has no goroutines until the first call.
type Transport struct {
	*Target
	// Shard is passed on as [wire.Attempt.Shard]. Set it before the first call.
	Shard func(key string) string
	// KeyPrefix begins all keys, and EchoChannel is one that the client subscribes to. A [proof] needs them. Set them before the first call.
	KeyPrefix, EchoChannel string
	// Outages may be nil. Set it before the first call.
	Outages *Outages
	// Epochs is nil if there is no grace period. Set it before the first call. From then on it is under mu.
	Epochs *grace.Tracker

	direct direct
	hooks  hookWatch
	done   chan struct{} // is closed by Close

	mu           sync.Mutex
	lanes        map[destination]*lane
	outages      map[*redis.Client]*outage // by node
	epochWaiters map[*grace.Epoch]*epochWaiters
	proof        proof
	slotsKnown   bool      // the cluster client knows its slots, so asking it for a key's node does no I/O
	nextReload   time.Time // see lookForSuccessor
	idleSenders  []chan *lane
	closed       bool
}

// Calls with the same destination succeed or stall together, so they can share a connection.
type destination struct {
	node     *redis.Client // nil outside a cluster, and until its slots are known
	replicas wire.Replicas
	large    bool
}

// New returns a Transport to a target.
func New(target *Target) *Transport {
	t := &Transport{
		Target:       target,
		lanes:        map[destination]*lane{},
		outages:      map[*redis.Client]*outage{},
		epochWaiters: map[*grace.Epoch]*epochWaiters{},
		proof:        proof{echo: make(chan struct{}, 1)},
		done:         make(chan struct{}),
	}
	if target.bare != nil {
		t.hooks = watchHooks(target.bare)
	}
	return t
}

// locked runs fn under the mutex.
func (t *Transport) locked(fn func(now time.Time)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fn(time.Now())
}

// Send queues a call and returns at once. onResult gets each error, and then the final result.
// It must not block, and it must copy a result that it wants to keep. After the final result, the Call must not be used.
func (t *Transport) Send(call *wire.Call, onResult func(*wire.Result)) (c *Call) {
	t.locked(func(now time.Time) {
		c = t.newCall(call, now, onResult)
		c.enqueue(now)
	})
	return c
}

func (t *Transport) newCall(call *wire.Call, now time.Time, onResult func(*wire.Result)) *Call {
	c := freeCalls.Get().(*Call)
	*c = Call{
		Call:      call,
		transport: t,
		onResult:  onResult,
		started:   now,
		priority:  call.Priority,
		deadline:  call.Deadline,
		replySize: call.ReplySize,
	}
	return c
}

// enqueue queues the next attempt.
func (c *Call) enqueue(now time.Time) {
	ln := c.lane(now)
	ln.lookForSuccessor(now)
	ln.backlog.pushBack(c)
	ln.dispatch(now)
}

// lane looks the call's lane up for each attempt, because slots move.
func (c *Call) lane(now time.Time) *lane {
	to := c.transport.destinationOf(c.Key)
	request, _ := wire.Size(c.Op)
	to.replicas = c.Replicas
	to.large = c.replySize > maxSmallText || request > maxSmallRequest
	return c.transport.laneTo(to, now)
}

func (t *Transport) destinationOf(key string) (to destination) {
	if t.slotsKnown {
		to.node, _ = t.cluster.MasterForKey(context.Background(), key) // If this fails, the call itself will fail too.
	}
	return to
}

// Primary returns the client of the cluster node that has a key, or nil if that is not known. It does no I/O.
func (t *Transport) Primary(key string) (node *redis.Client) {
	t.locked(func(time.Time) { node = t.destinationOf(key).node })
	return node
}

// laneTo returns the lane to a destination. Making a new one is rare, so that is also when unused lanes are dropped.
func (t *Transport) laneTo(to destination, now time.Time) *lane {
	if t.lanes[to] == nil {
		maps.DeleteFunc(t.lanes, func(_ destination, old *lane) bool { return old.isUnused(now) })
		ln := newLane(t, to, now)
		for _, other := range t.lanes {
			if other.node == to.node {
				ln.server = other.server
			}
		}
		t.lanes[to] = ln
	}
	return t.lanes[to]
}

// Withdraw stops further attempts. If the result is not final, the final one goes to onResult as usual.
func (c *Call) Withdraw() wire.Result {
	c.transport.mu.Lock()
	defer c.transport.mu.Unlock()
	if c.state == finished {
		return wire.Result{Err: errWithdrawn}
	}
	c.finish()
	if c.inFlight > 0 {
		c.state = withdrawn
	}
	return wire.Result{Err: errWithdrawn, Final: c.state == finished, MayHaveRun: c.mayHaveRun}
}

// Promote makes the call an acquire without a deadline. If it waits as a poll or at the end of a backlog, it moves forward.
func (c *Call) Promote() {
	c.transport.locked(func(now time.Time) {
		c.deadline = time.Time{}
		c.priority = min(c.priority, wire.PriorityAcquire)
		if ln := c.lane(now); c.state == waiting && c.links.list != &ln.backlog.queues[c.priority] {
			c.backlog.remove(c)
			c.enqueue(now)
		}
	})
}

func (c *Call) finish() {
	switch c.state {
	case waiting:
		c.backlog.remove(c)
	case backingOff:
		c.backOff.Stop()
	case delayed:
		c.links.list.remove(c)
	}
	c.state = finished
	c.latest = nil // A lease that is kept must not keep a whole batch in memory.
}

// Silence returns for how long the calls to a key's server have had no answer at all.
func (t *Transport) Silence(key string) (d time.Duration) {
	t.locked(func(now time.Time) { d = t.laneTo(t.destinationOf(key), now).silence(now) })
	return d
}

// UsualDelay returns the longest that a key's server takes to answer while all is well.
func (t *Transport) UsualDelay(key string) (d time.Duration) {
	t.locked(func(now time.Time) { d = t.laneTo(t.destinationOf(key), now).rtt.usual() })
	return d
}

// Close ends the idle senders. Send still works after that, on senders that end when they are done.
func (t *Transport) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, wake := range t.idleSenders {
		close(wake)
	}
	t.idleSenders = nil
	if !t.closed {
		close(t.done)
	}
	t.closed = true
}

// startSender wakes an idle sender goroutine for ln, or starts one.
func (t *Transport) startSender(ln *lane) {
	if last := len(t.idleSenders) - 1; last >= 0 {
		t.idleSenders[last] <- ln
		t.idleSenders = t.idleSenders[:last]
	} else {
		go t.runSender(ln)
	}
}

// runSender sends a lane's batches, and then waits for another lane. That is faster
// than a new goroutine for each batch, which would first have to grow its stack.
func (t *Transport) runSender(ln *lane) {
	wake := make(chan *lane, 1)
	for ln != nil {
		t.mu.Lock()
		b := ln.fillBatch(time.Now())
		idle := b == nil && !t.closed && len(t.idleSenders) < maxIdleSenders
		if idle {
			t.idleSenders = append(t.idleSenders, wake)
		}
		t.mu.Unlock()
		switch {
		case b != nil:
			t.sendBatch(b)
		case idle:
			ln = <-wake
		default:
			return
		}
	}
}

func (t *Transport) sendBatch(b *batch) {
	// A cluster client loads its slots at the first use. That is I/O, so it is done here and not under the mutex.
	// Until it has succeeded, all calls share one lane.
	if t.cluster != nil && b.lane.node == nil {
		if _, err := t.cluster.MasterForKey(context.Background(), b.commands[0].calls[0].Key); err == nil {
			t.locked(func(time.Time) { t.slotsKnown = true })
		}
	}
	t.execute(b)
	t.locked(b.finish)
	for i := range b.results {
		b.results[i].call.onResult(&b.results[i].result)
	}
	answered := len(b.results)
	t.recycle(b)
	if answered > 1 {
		runtime.Gosched() // The callers that were just answered run first, so that their next calls share a batch too.
	}
}
