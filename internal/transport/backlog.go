package transport

import (
	"container/heap"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// maxBatchBytes takes 20 ms on a link of 100 Mbit/s. A call that is larger is sent alone.
	maxBatchBytes = 256 << 10
	// A call with more than these goes in the lane for large calls. A script says so if its reply has too long a text.
	maxSmallRequest = 16 << 10
	maxSmallText    = 4 << 10
	// usualText is how much a text of unknown length counts.
	usualText = 1 << 10

	// pollGap allows 2,500 polls a second, which takes up to a third of a Redis core.
	pollGap = 400 * time.Microsecond
	// pollBurst is for how long an unused part of that budget is kept.
	pollBurst = 100 * time.Millisecond
	// pollPause is how long polls rest when the budget is used up, so that they go on in batches.
	pollPause = 10 * time.Millisecond

	// maxUrgentRun is how many urgent renewals may be taken in a row while other calls wait.
	maxUrgentRun = 15

	// priorityStale is for acquires that have used up half of their time in a backlog. If those went
	// first, every call would expire while it is in flight, and an overloaded client would finish none.
	priorityStale = wire.PriorityPoll + 1
)

// A backlog has the calls that wait in a lane, and decides which go next.
//
// The four classes take turns: renewals, releases, acquires and polls. Renewals cannot simply go first. A lease
// asks for three times as many as it needs to survive, so on a slow server they could take all of its time for ever.
//
// Instead a renewal becomes urgent when half of the time that its hold had left has passed. Urgent renewals go
// first, in the order in which their holds expire. Even they leave one place in 16 to the other calls.
type backlog struct {
	// queues has the calls of each class in the order of their arrival, except for background renewals.
	queues [priorityStale + 1]callList
	// expiring has the renewals of holds that are valid. One that a caller waits for is in queues too.
	expiring expiryHeap
	count    int

	lastTurn  wire.Priority // the class that had the latest turn
	urgentRun int           // urgent renewals that have been taken since then
	// pollsFrom is when the budget allows the next poll.
	pollsFrom time.Time
	taken     []*Call
}

// keepsHold reports whether the call belongs in [backlog.expiring].
func (c *Call) keepsHold() bool { return c.priority == wire.PriorityRenew && !c.Expires.IsZero() }

func (c *Call) isUrgent(now time.Time) bool { return c.hasUsedHalf(c.Expires, now) }

// hasUsedHalf reports whether more than half of the time from the call's start to end has passed.
func (c *Call) hasUsedHalf(end, now time.Time) bool { return now.Sub(c.started) > end.Sub(now) }

func (q *backlog) pushBack(c *Call)  { q.add(c, (*callList).pushBack) }
func (q *backlog) pushFront(c *Call) { q.add(c, (*callList).pushFront) }

func (q *backlog) add(c *Call, push func(*callList, *Call)) {
	c.state = waiting
	c.backlog = q
	q.count++
	if c.keepsHold() {
		heap.Push(&q.expiring, c)
		if c.Background {
			return
		}
	}
	push(&q.queues[c.priority], c)
}

func (q *backlog) remove(c *Call) {
	q.count--
	if c.keepsHold() {
		heap.Remove(&q.expiring, c.heapIndex)
	}
	if list := c.links.list; list != nil {
		list.remove(c)
	}
}

func (q *backlog) len() int { return q.count }

// all returns the waiting calls, in a slice of their own.
func (q *backlog) all() (calls []*Call) {
	for _, c := range q.expiring {
		if c.Background {
			calls = append(calls, c)
		}
	}
	for i := range q.queues {
		for c := q.queues[i].front; c != nil; c = c.links.next {
			calls = append(calls, c)
		}
	}
	return calls
}

// ready returns how many calls may be sent now.
func (q *backlog) ready(now time.Time) int {
	polls := q.queues[wire.PriorityPoll].len
	return q.len() - polls + min(polls, q.pollsAllowed(now))
}

// savedForPolls is the budget for polls, as a time. It grows with the clock, and each poll spends pollGap of it.
func (q *backlog) savedForPolls(now time.Time) time.Duration {
	return min(max(now.Sub(q.pollsFrom), 0), pollBurst)
}

func (q *backlog) pollsAllowed(now time.Time) int { return int(q.savedForPolls(now) / pollGap) }

// take removes the calls of the next batch. The result is valid until the next take.
func (q *backlog) take(limit int, now time.Time) []*Call {
	ready := q.ready(now)
	overloaded := ready > limit
	calls := q.taken[:0]
	bytes := 0
	for len(calls) < min(limit, ready) {
		c, urgent := q.next(overloaded, now)
		bytes += c.size()
		if bytes > maxBatchBytes && len(calls) > 0 {
			break
		}
		q.remove(c)
		calls = append(calls, c)
		if urgent {
			q.urgentRun++
		} else {
			q.urgentRun = 0
			q.lastTurn = c.priority
		}
		if c.priority == wire.PriorityPoll {
			q.pollsFrom = now.Add(pollGap - q.savedForPolls(now))
		}
	}
	// A release that goes before an acquire may free the lock for it.
	slices.SortStableFunc(calls, func(a, b *Call) int { return int(a.priority - b.priority) })
	q.taken = calls
	return calls
}

// next returns the call that goes next, and whether it does so as an urgent renewal. One must be ready.
func (q *backlog) next(overloaded bool, now time.Time) (c *Call, urgent bool) {
	urgent = len(q.expiring) > 0 && q.expiring[0].isUrgent(now)
	if urgent && q.urgentRun < maxUrgentRun {
		return q.expiring[0], true
	}
	const classes = wire.PriorityPoll + 1
	for step := range classes {
		class := (q.lastTurn + 1 + step) % classes
		if c := q.first(class, overloaded, now); c != nil {
			return c, false
		}
	}
	return q.expiring[0], true // Only urgent renewals are left.
}

// first returns the call that takes the turn of a class, or nil.
func (q *backlog) first(class wire.Priority, overloaded bool, now time.Time) *Call {
	switch class {
	case wire.PriorityRenew:
		return q.firstRenewal(now)
	case wire.PriorityAcquire:
		return q.firstAcquire(overloaded, now)
	case wire.PriorityPoll:
		if q.pollsAllowed(now) == 0 {
			return nil
		}
	}
	return q.queues[class].front
}

// firstRenewal prefers one that a caller waits for. The others can wait until they are urgent, and then need no turn.
func (q *backlog) firstRenewal(now time.Time) *Call {
	if c := q.queues[wire.PriorityRenew].front; c != nil {
		return c
	}
	if len(q.expiring) > 0 && !q.expiring[0].isUrgent(now) {
		return q.expiring[0]
	}
	return nil
}

// firstAcquire moves stale acquires behind all others, if the lane is overloaded.
func (q *backlog) firstAcquire(overloaded bool, now time.Time) *Call {
	fresh := &q.queues[wire.PriorityAcquire]
	stale := &q.queues[priorityStale]
	for c := fresh.front; c != nil; c = fresh.front {
		if !overloaded || c.deadline.IsZero() || !c.hasUsedHalf(c.deadline, now) {
			return c
		}
		fresh.remove(c)
		stale.pushBack(c)
	}
	return stale.front
}

// size is about how many bytes an attempt takes, in the direction in which it takes more.
func (c *Call) size() int {
	request, hasText := wire.Size(c.Op)
	if hasText {
		return max(request+len(c.Key), c.replySize, usualText)
	}
	return request + len(c.Key)
}
