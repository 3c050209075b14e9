// Package transport runs one Lua script for many callers.
//
// go-redis cannot interrupt a read, and it repeats commands silently. Here a call
// is handed to a sender goroutine, so its caller can walk away, and it goes out
// once, so its caller knows what may have run. Calls that arrive while the senders
// are busy travel together; none ever waits for a batch to fill.
package transport

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// With two batches in flight, Redis works on one while the other is read.
	maxSenders = 2
	// maxBatch bounds the urgent calls in a batch, and likewise the others. Larger
	// ones would leave the client and Redis working in turns.
	maxBatch = 32
	// backlog is the length of a queue that is no longer keeping up.
	backlog = 8 * maxBatch
	// patience is how long calls wait behind busy senders before they get a new one.
	patience = 2 * time.Millisecond
	// OverdueAfter is far below go-redis's read timeout, and far above a round trip.
	OverdueAfter = 500 * time.Millisecond
)

// Replicas asks for Count replicas to acknowledge a call within Timeout.
type Replicas struct {
	Count   int
	Timeout time.Duration
}

// A Call gives the script one key and one argument, and gets one string back.
type Call struct {
	Key, Line string
	Replicas  Replicas
	// Urgent calls do not wait behind a backlog of others.
	Urgent bool
	Caller Caller

	taken atomic.Bool
}

// A Caller hears what becomes of its calls. Its methods must not block.
type Caller interface {
	// Done runs once for each call that is not withdrawn.
	Done(Result)
	// Overdue hints that a call is taking so long that its connection may be dead.
	Overdue()
}

// Withdraw reports whether it stopped the call from being sent.
func (c *Call) Withdraw() bool { return !c.taken.Swap(true) }

// Queued reports whether the call has yet to be sent. A nil call has not.
func (c *Call) Queued() bool { return c != nil && !c.taken.Load() }

// Result is the outcome of a Call.
type Result struct {
	Reply string
	Err   error
	// Sent is no later than the moment at which Redis ran the call.
	Sent time.Time
	// Uncertain means that the call may have run, or may yet, without a reply.
	Uncertain bool
	// Replicated means that the replicas asked for, if any, have the call's writes.
	Replicated bool
}

// Transport sends calls. It starts goroutines only when there is work.
type Transport struct {
	rdb         redis.UniversalClient
	source, sha string
	// mergeAfter is when, in Unix nanoseconds, a script call may again take several keys.
	mergeAfter atomic.Int64
	carrying   atomic.Int64 // batches in flight, of any generation

	mu             sync.Mutex
	urgent, normal []*Call
	// busy counts the senders of this generation. A stall starts a new generation.
	busy, generation int
	idle             []chan int
	lastTaken        time.Time
	watchdog         *time.Timer
	watching, closed bool
}

// New returns a Transport for a script that answers KEYS[i] and ARGV[i] with
// element i of an array of strings. Running a call twice must be harmless.
func New(rdb redis.UniversalClient, source string) *Transport {
	return &Transport{rdb: rdb, source: source, sha: redis.NewScript(source).Hash()}
}

// Send queues a call and returns at once.
func (t *Transport) Send(c *Call) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.Urgent {
		t.urgent = append(t.urgent, c)
	} else {
		t.normal = append(t.normal, c)
	}
	t.staff()
}

// Close ends the idle senders. Send still works, on senders that exit when done.
func (t *Transport) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, wake := range t.idle {
		close(wake)
	}
	t.idle = nil
}

// staff makes sure that someone will take the queued calls.
func (t *Transport) staff() {
	switch {
	case t.busy >= maxSenders:
		t.watch()
	case len(t.idle) > 0:
		t.busy++
		last := len(t.idle) - 1
		t.idle[last] <- t.generation
		t.idle = t.idle[:last]
	default:
		t.busy++
		go t.sender(t.generation)
	}
}

func (t *Transport) watch() {
	if t.watching {
		return
	}
	t.watching = true
	if t.watchdog == nil {
		t.watchdog = time.AfterFunc(patience, t.replaceStalled)
	} else {
		t.watchdog.Reset(patience)
	}
}

// replaceStalled writes off senders that are stuck on a connection or a shard.
func (t *Transport) replaceStalled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watching = false
	if len(t.urgent)+len(t.normal) == 0 {
		return
	}
	wait := patience
	if len(t.normal) > backlog {
		// Redis is the bottleneck. More senders would only move the backlog into
		// go-redis's pool, where urgent calls cannot pass it.
		wait *= time.Duration(t.carrying.Load())
	}
	if time.Since(t.lastTaken) >= wait {
		t.generation++
		t.busy = 0
	}
	t.staff()
	t.watch()
}

// sender stays between batches, because a new goroutine must first grow its stack.
func (t *Transport) sender(generation int) {
	wake := make(chan int, 1)
	for stay := true; stay; {
		var batch []*Call
		if batch, stay = t.take(generation, wake); len(batch) > 0 {
			t.carry(batch)
		} else if stay {
			generation, stay = <-wake
		}
	}
}

func (t *Transport) carry(batch []*Call) {
	overdue := time.AfterFunc(OverdueAfter, func() {
		for _, c := range batch {
			c.Caller.Overdue()
		}
	})
	t.carrying.Add(1)
	t.route(batch)
	t.carrying.Add(-1)
	overdue.Stop()
	if len(batch) > 1 {
		// The callers just answered run first, so their next calls travel together too.
		runtime.Gosched()
	}
}

// take returns the next batch. Without one, it reports whether the sender is now idle.
func (t *Transport) take(generation int, wake chan int) (batch []*Call, stay bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if generation == t.generation {
		batch, t.urgent = fill(batch, t.urgent)
		batch, t.normal = fill(batch, t.normal)
		if len(batch) > 0 {
			t.lastTaken = time.Now()
			return batch, true
		}
		t.busy--
	}
	if t.closed || len(t.idle) >= maxSenders {
		return nil, false
	}
	t.idle = append(t.idle, wake)
	return nil, true
}

// fill moves a batch's worth of calls that were not withdrawn from queue to batch.
func fill(batch, queue []*Call) (filled, rest []*Call) {
	size := maxBatch
	if len(queue) > backlog {
		size = backlog // On a long link, small batches would not keep up.
	}
	limit := len(batch) + size
	batch = slices.Grow(batch, min(len(queue), size))
	for i, c := range queue {
		if len(batch) == limit {
			return batch, queue[i:]
		}
		queue[i] = nil
		if !c.taken.Swap(true) {
			batch = append(batch, c)
		}
	}
	if cap(queue) > backlog {
		return batch, nil // A crowd's memory goes back.
	}
	return batch, queue[:0]
}
