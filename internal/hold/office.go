package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// officeWait is how long a new leader waits for Redis before it begins to lead. Renewals tell Redis after that.
const officeWait = time.Second

// TakeOffice makes Redis show a lease as the leader of its election, with a value. Observers are told.
//
// Every renewal repeats that, because a request may be lost, and a failover may undo it.
func (t *Table) TakeOffice(l *Lease, value string) *Task {
	if err := t.checkUsable(l); err != nil {
		return finished(err)
	}
	h := l.hold
	h.office = office{leader: l, notes: wire.InOffice(value)}
	t.renewWithin(h, syncDelay)
	task := t.renew(h, h.spec.TTL, wire.RetryBriefly, &Task{}).task
	t.limitTask(task, officeWait)
	return task
}

// office is what a hold tells Redis about its part in an election.
type office struct {
	leader *Lease
	// notes are for the entry, and synced are those that Redis is known to have. Both are empty before the hold takes office.
	notes, synced string
}

// leaveOffice is called when a lease ends but its hold goes on. If that was the leader's, a nested lease has outlived it.
func (t *Table) leaveOffice(h *hold, l *Lease) {
	if l == h.office.leader {
		h.office.notes = wire.OutOfOffice
		t.renewWithin(h, syncDelay)
	}
}
