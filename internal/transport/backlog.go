package transport

import (
	"container/list"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// maxBatchBytes takes 20 ms on a link of 100 Mbit/s. A call that is larger is sent alone.
	maxBatchBytes = 256 << 10
	// A call with more than these goes in the lane for large calls. A script says so if its reply has too long a text.
	maxSmallRequest, maxSmallText = 16 << 10, 4 << 10
	// usualText is how much a text of unknown length counts.
	usualText = 1 << 10

	// pollGap allows 2,500 polls a second, which takes up to a third of a Redis core.
	pollGap = 400 * time.Microsecond
	// pollBurst is for how long an unused part of that budget is kept.
	pollBurst = 100 * time.Millisecond
	// pollPause is how long polls rest when the budget is used up, so that they go on in batches.
	pollPause = 10 * time.Millisecond

	// priorityStale is for acquires that have used up half of their time in a backlog. If those went
	// first, every call would expire while it is in flight, and an overloaded client would finish none.
	priorityStale = wire.PriorityPoll + 1
)

// A backlog has the calls that wait in a lane, and decides which go next.
//
// Renewals get what they need. Releases, acquires and polls take turns, so each has at least a third of the rest.
type backlog struct {
	queues [priorityStale + 1]list.List
	last   wire.Priority // the class that had the latest turn
	// pollsFrom is when the budget allows the next poll.
	pollsFrom time.Time
	taken     []*Call
}

func (q *backlog) pushBack(c *Call) {
	c.state, c.queue = waiting, &q.queues[c.priority]
	c.element = c.queue.PushBack(c)
}

func (q *backlog) pushFront(c *Call) {
	c.state, c.queue = waiting, &q.queues[c.priority]
	c.element = c.queue.PushFront(c)
}

func (q *backlog) len() (n int) {
	for i := range q.queues {
		n += q.queues[i].Len()
	}
	return n
}

// ready returns how many calls may be sent now.
func (q *backlog) ready(now time.Time) int {
	polls := q.queues[wire.PriorityPoll].Len()
	return q.len() - polls + min(polls, q.pollsAllowed(now))
}

func (q *backlog) pollsAllowed(now time.Time) int {
	return int(min(max(now.Sub(q.pollsFrom), 0), pollBurst) / pollGap)
}

// take removes the calls of the next batch. The result is valid until the next take.
func (q *backlog) take(limit int, now time.Time) []*Call {
	ready := q.ready(now)
	calls := q.taken[:0]
	for bytes := 0; len(calls) < min(limit, ready); {
		class, c := q.next(ready > limit, now)
		if bytes += c.size(); bytes > maxBatchBytes && len(calls) > 0 {
			break
		}
		c.queue.Remove(c.element)
		calls = append(calls, c)
		if class != wire.PriorityRenew {
			q.last = class
		}
		if class == wire.PriorityPoll {
			saved := min(now.Sub(q.pollsFrom), pollBurst) // Each poll spends pollGap of the time that has been saved up.
			q.pollsFrom = now.Add(-saved + pollGap)
		}
	}
	// A release that goes before an acquire may free the lock for it.
	slices.SortStableFunc(calls, func(a, b *Call) int { return int(a.priority - b.priority) })
	q.taken = calls
	return calls
}

// next returns the call whose turn it is. One must be ready.
func (q *backlog) next(overloaded bool, now time.Time) (wire.Priority, *Call) {
	if c := q.first(wire.PriorityRenew); c != nil {
		return wire.PriorityRenew, c
	}
	for class := q.last; ; {
		class++
		if class > wire.PriorityPoll {
			class = wire.PriorityRelease
		}
		c := q.first(class)
		if class == wire.PriorityAcquire {
			c = q.firstAcquire(overloaded, now)
		}
		if c != nil && (class != wire.PriorityPoll || q.pollsAllowed(now) > 0) {
			return class, c
		}
	}
}

func (q *backlog) first(class wire.Priority) *Call {
	if front := q.queues[class].Front(); front != nil {
		return front.Value.(*Call)
	}
	return nil
}

func (q *backlog) firstAcquire(overloaded bool, now time.Time) *Call {
	for c := q.first(wire.PriorityAcquire); c != nil; c = q.first(wire.PriorityAcquire) {
		if !overloaded || c.deadline.IsZero() || now.Sub(c.started) <= c.deadline.Sub(now) {
			return c
		}
		c.queue.Remove(c.element)
		c.queue = &q.queues[priorityStale]
		c.element = c.queue.PushBack(c)
	}
	return q.first(priorityStale)
}

// size is about how many bytes an attempt takes, in the direction in which it takes more.
func (c *Call) size() int {
	request, hasText := wire.Size(c.Op)
	if hasText {
		return max(request+len(c.Key), c.replySize, usualText)
	}
	return request + len(c.Key)
}
