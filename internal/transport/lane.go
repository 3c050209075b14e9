package transport

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

const (
	// sparingTime is for how long a lane keeps to the connections that are open, after one has failed.
	sparingTime = time.Second
	// timePerByte is added to the timeouts of large calls. It allows for a link of 2 Mbit/s.
	timePerByte = 4 * time.Microsecond
)

// A lane has the calls for one destination. All of it is under transport.mu.
type lane struct {
	destination
	transport *Transport
	// connections is how many of the pool's connections the lane may use while it gets answers.
	connections int

	backlog  backlog
	sharing  sharing
	inFlight []*batch
	senders  int  // goroutines that are about to call fillBatch
	probing  bool // the pool's idle connections are being tested
	timer    *time.Timer
	timerDue time.Time // zero while the timer is not set

	rtt         rttEstimate
	sizer       sizer
	budget      retryBudget
	server      *server
	lastBatch   time.Time
	lastProbe   time.Time
	silentSince time.Time // zero after an answer
	// sparingUntil is set when a connection is refused or closed, which is how a server at maxclients answers a new one.
	sparingUntil time.Time
}

// server is what the lanes to one server know about it.
type server struct {
	wire.ServerInfo
	loaded     map[*scripts.Script]bool
	unchecked  uncheckedScripts
	lastAnswer time.Time
	lastWrite  time.Time // the latest answer that showed a write
}

func newLane(t *Transport, to destination, now time.Time) *lane {
	connections := t.poolSize(to.node) / 2 // The other half is for the application's own commands.
	if to.replicas.Count > 0 || to.large { // These keep their connections for long.
		connections = min(connections/2, shortWindow)
	}
	return &lane{
		destination: to,
		transport:   t,
		connections: max(connections, 1),
		lastBatch:   now,
		sharing:     sharing{groups: map[string]group{}},
		budget:      retryBudget{attempts: baseBudget, refilled: now},
		server: &server{
			ServerInfo: wire.ServerInfo{InCluster: t.cluster != nil},
			loaded:     map[*scripts.Script]bool{},
		},
	}
}

func (ln *lane) isUnused(now time.Time) bool {
	return len(ln.inFlight)+ln.backlog.len() == 0 && now.Sub(ln.lastBatch) > laneLifetime
}

func (ln *lane) silence(now time.Time) time.Duration {
	if ln.silentSince.IsZero() {
		return 0
	}
	return now.Sub(ln.silentSince)
}

// state returns what [nextStart] needs to know.
func (ln *lane) state(now time.Time) laneState {
	return laneState{
		waiting:     ln.backlog.len(),
		ready:       ln.backlog.ready(now),
		probing:     ln.probing,
		inFlight:    ln.inFlight,
		lastBatch:   ln.lastBatch,
		connections: ln.connectionLimit(now),
		rtt:         ln.rtt,
		link:        ln.sizer.link,
		needsSample: ln.sizer.needsRTTSample(now),
	}
}

// sendNowOrSetTimer reports whether a batch may start now. If one may start later without any other event, it sets the timer.
func (ln *lane) sendNowOrSetTimer(now time.Time) bool {
	at, ok := nextStart(ln.state(now), now)
	if ok && at.After(now) {
		ln.wakeBy(at, now)
		return false
	}
	return ok
}

// connectionLimit is how many batches may be in flight, unless they time out.
func (ln *lane) connectionLimit(now time.Time) int {
	if now.Before(ln.sparingUntil) {
		return 1
	}
	return min(maxSlow, ln.connections)
}

// dispatch makes sure that a sender will take the waiting calls.
func (ln *lane) dispatch(now time.Time) {
	if ln.senders == 0 && ln.sendNowOrSetTimer(now) {
		ln.senders++
		ln.transport.startSender(ln)
	}
}

// fillBatch is called by a sender. It returns the next batch, or nil if the lane does not need the sender.
func (ln *lane) fillBatch(now time.Time) *batch {
	ln.senders--
	if !ln.sendNowOrSetTimer(now) {
		return nil
	}
	calls := ln.backlog.take(ln.sizer.size(ln.rtt.mean, now), now)
	b := newBatch(ln, ln.plan(calls, now), len(calls), now)
	b.alone = len(ln.inFlight) == 0
	b.full = ln.backlog.ready(now) > 0
	if now.Before(ln.sparingUntil) && ln.transport.bare != nil { // Only a bare client can choose its pool.
		b.pool = ln.poolWithIdleConnection()
	}
	b.addAll(calls)
	timeout := maxTimeout
	for _, c := range calls {
		timeout = min(timeout, ln.rtt.timeoutFor(c))
	}
	clear(calls)
	ln.inFlight = append(ln.inFlight, b)
	ln.lastBatch = now
	if ln.silentSince.IsZero() {
		ln.silentSince = now
	}
	ln.wakeBy(now.Add(timeout+b.extraTime()), now)
	ln.dispatch(now)
	return b
}

// poolWithIdleConnection chooses between go-redis's pools, of which the one for pipelines may be empty.
func (ln *lane) poolWithIdleConnection() pool {
	client := ln.client()
	if client == nil {
		return anyPool
	}
	switch stats := client.PoolStats(); {
	case stats.PipelineStats == nil:
		return anyPool
	case stats.PipelineStats.IdleConns > 0:
		return pipelinePool
	}
	return mainPool
}

// lackedConnection reports whether a finished batch failed to open a connection. For a pipeline, go-redis may hide that by
// using the main pool instead. The batch was then written late, and has left no connection in the pool for pipelines.
func (b *batch) lackedConnection() bool {
	if isConnectionRefused(b.commands[0].Err()) {
		return true
	}
	isPipeline := len(b.commands) > 1 && b.pool == anyPool
	wasLate := b.sent().Sub(b.started) > minSlow
	return isPipeline && wasLate && b.lane.poolWithIdleConnection() == mainPool
}

// client returns the go-redis client of the lane's server, or nil if that is not known.
func (ln *lane) client() single {
	if ln.node != nil {
		return ln.node
	}
	return ln.transport.single
}

// wakeBy makes the timer fire no later than at. It never postpones the timer, since a tick with nothing to do costs less than a reset.
func (ln *lane) wakeBy(at, now time.Time) {
	switch {
	case ln.timer == nil:
		ln.timerDue = at
		ln.timer = time.AfterFunc(at.Sub(now), func() { ln.transport.locked(ln.onTimer) })
	case ln.timerDue.IsZero() || at.Before(ln.timerDue):
		ln.timerDue = at
		ln.timer.Reset(at.Sub(now))
	}
}

// onTimer repeats the calls that have timed out, and starts a batch if those in flight have become slow.
func (ln *lane) onTimer(now time.Time) {
	ln.timerDue = time.Time{}
	for _, b := range ln.inFlight {
		for i := range b.commands {
			for _, c := range b.commands[i].calls {
				if c.state == sent && c.latest == b {
					ln.retryIfTimedOut(b, c, now)
				}
			}
		}
	}
	ln.dispatch(now)
}

// retryIfTimedOut queues another attempt if the call has waited too long for its reply. The attempt
// in flight cannot be cancelled, so it goes on, and whichever reply comes first counts.
func (ln *lane) retryIfTimedOut(b *batch, c *Call, now time.Time) {
	timeout := ln.rtt.timeoutFor(c)
	left := b.sent().Add(timeout + b.extraTime()).Sub(now)
	if b.written.Load() == 0 {
		left += (connectTimeouts - 1) * timeout
	}
	switch {
	case left > 0:
		ln.wakeBy(now.Add(min(left, timeout+b.extraTime())), now) // The batch may be written meanwhile, which shortens its time.
	case ln.budget.spend(now):
		ln.onFailure(b, c.Key, errNoAnswer, now)
		ln.probePool(c.Key, now)
		c.timeouts++
		c.enqueue(now)
	default: // The budget for retries is used up.
		ln.wakeBy(now.Add(timeout), now)
	}
}
