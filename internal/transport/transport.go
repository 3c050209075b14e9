// Package transport carries calls to Redis, and is the one home of retries.
//
// go-redis cannot interrupt a read, and it repeats commands silently. So a call is
// handed to a sender goroutine, which its caller can walk away from, and each copy goes
// out once, so that the caller knows what may have run.
//
// There is a lane for each destination, with a small window of batches in flight. All else
// waits in the lane, where it can be withdrawn, batched and overtaken, and never in
// go-redis's pool, where it cannot. No call waits for a batch to fill.
package transport

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

const (
	maxIdleSenders = 4
	// laneLife is how long a lane that nothing uses is remembered.
	laneLife = time.Minute
)

var errWithdrawn = errors.New("the request was withdrawn")

// A Call is a [wire.Call] on its way. Running it twice must be harmless.
type Call struct {
	*wire.Call
	onResult func(*wire.Result)

	// The rest is under transport.mu.
	transport  *Transport
	state      callState
	lane       *lane
	prev, next *Call // in queue
	queue      *queue
	pause      *time.Timer
	started    time.Time
	firstSent  time.Time // of the first copy that was answered, from which the time for replicas runs
	latest     *batch
	flying     int // copies without an outcome
	silences   int // copies that were sent because another got no answer
	failures   int
	doubt      bool // a copy that failed may have run
	source     bool // the server lacked the script
}

type callState uint8

const (
	waiting   callState = iota // in a queue
	sent                       // and its latest copy is in flight
	pausing                    // after an error
	withdrawn                  // with copies still in flight
	over                       // it has had its final result
)

// Transport sends calls. It has goroutines only once there has been work.
type Transport struct {
	*Target
	born time.Time

	mu     sync.Mutex
	lanes  map[destination]*lane
	mapped bool // a cluster client knows its slots, so that asking it does no I/O
	idle   []chan *lane
	closed bool
}

// Calls with one destination share their fate, so they can share a connection.
type destination struct {
	node     *redis.Client // nil outside a cluster, and until its slots are known
	replicas wire.Replicas
}

// New returns a Transport to a target.
func New(target *Target) *Transport {
	return &Transport{Target: target, born: time.Now(), lanes: map[destination]*lane{}}
}

// Send queues a call and returns at once. onResult is told of each error, and of the final result.
// It must not block, and must not keep the result.
func (t *Transport) Send(call *wire.Call, onResult func(*wire.Result)) *Call {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := &Call{Call: call, onResult: onResult, transport: t, started: time.Now()}
	t.enqueue(c, c.started)
	return c
}

// enqueue looks the lane up for each copy, since slots move.
func (t *Transport) enqueue(c *Call, now time.Time) {
	c.state, c.lane = waiting, t.laneFor(c.Key, c.Replicas, now)
	c.lane.queues[c.Priority].push(c)
	c.lane.dispatch(now)
}

func (t *Transport) laneFor(key string, replicas wire.Replicas, now time.Time) *lane {
	to := destination{replicas: replicas}
	if t.mapped {
		to.node, _ = t.cluster.MasterForKey(context.Background(), key) // The call will meet any error itself.
	}
	ln := t.lanes[to]
	if ln == nil {
		maps.DeleteFunc(t.lanes, func(_ destination, old *lane) bool { return old.unused(now) })
		ln = newLane(t, to, now)
		t.lanes[to] = ln
	}
	return ln
}

// Withdraw stops further copies. If the result is not final, the caller will be told that too.
func (c *Call) Withdraw() wire.Result {
	t := c.transport
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.state == over {
		return wire.Result{Err: errWithdrawn}
	}
	if c.stop(); c.flying > 0 {
		c.state = withdrawn
	}
	return wire.Result{Err: errWithdrawn, Final: c.state == over, MayHaveRun: c.doubt}
}

// stop ends a call.
func (c *Call) stop() {
	switch c.state {
	case waiting:
		c.queue.remove(c)
	case pausing:
		c.pause.Stop()
	}
	c.state = over
}

// Silence is how long the calls for a key's server have gone without any answer.
func (t *Transport) Silence(key string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	return t.laneFor(key, wire.Replicas{}, now).silence(now)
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

// hire has a sender come to a lane.
func (t *Transport) hire(ln *lane) {
	if last := len(t.idle) - 1; last >= 0 {
		t.idle[last] <- ln
		t.idle = t.idle[:last]
	} else {
		go t.sender(ln)
	}
}

// sender stays between batches, because a new goroutine must first grow its stack.
func (t *Transport) sender(ln *lane) {
	wake := make(chan *lane, 1)
	var b batch
	for ln != nil {
		t.mu.Lock()
		if !ln.take(&b, time.Now()) {
			stays := !t.closed && len(t.idle) < maxIdleSenders
			if stays {
				t.idle = append(t.idle, wake)
			}
			t.mu.Unlock()
			if ln = nil; stays {
				ln = <-wake
			}
			continue
		}
		mapped := t.mapped || t.cluster == nil
		t.mu.Unlock()

		if !mapped {
			t.learnSlots(b.commands[0].key)
		}
		t.run(&b)

		t.mu.Lock()
		ln.land(&b, time.Now())
		t.mu.Unlock()
		if b.deliver() > 1 {
			runtime.Gosched() // The callers just answered run first, so their next calls travel together too.
		}
	}
}

func (t *Transport) learnSlots(key string) {
	if _, err := t.cluster.MasterForKey(context.Background(), key); err == nil {
		t.mu.Lock()
		t.mapped = true
		t.mu.Unlock()
	}
}
