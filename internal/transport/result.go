package transport

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/wire"
)

// An outcome sums up what the commands of a batch have shown about their server.
type outcome struct {
	replies     int   // that were no errors
	wrote       bool  // one of them shows that the server takes writes
	unreachable error // an error that did not come from the server
	// failure is the error that says most about an outage, and failedKey the key of its call.
	failure   error
	failedKey string
}

func (o *outcome) add(c *Call, r *wire.Result) {
	if r.Status != "" {
		o.replies++
		o.wrote = o.wrote || r.ShowsWrite(c.Op)
		return
	}
	if !isErrorReply(r.Err) {
		o.unreachable = r.Err
	}
	if o.failure == nil || refusesWrites(r.Err) {
		o.failure = r.Err
		o.failedKey = c.Key
	}
}

// finish gives each call its result, and updates the lane. The batch's sender then looks at the backlog again.
func (b *batch) finish(now time.Time) {
	ln := b.lane
	ln.inFlight = slices.DeleteFunc(ln.inFlight, func(other *batch) bool { return other == b })
	ln.senders++
	var o outcome
	for i := range b.commands {
		ln.finishCommand(&b.commands[i], &o, now)
	}
	for _, c := range slices.Backward(b.again) { // Backward, so that they keep their order at the front.
		next := c.lane(now)
		next.backlog.pushFront(c)
		next.dispatch(now)
	}
	ln.learn(b, o, now)
}

// learn updates what the lane knows about its server after a batch.
func (ln *lane) learn(b *batch, o outcome, now time.Time) {
	if b.lackedConnection() {
		ln.sparingUntil = now.Add(sparingTime)
	}
	if o.replies > 0 {
		took := now.Sub(b.sent())
		ln.budget.earn(o.replies)
		ln.rtt.add(took)
		ln.sizer.learn(b, took, now)
	}
	ln.trackOutage(b, o, now)
	if o.replies < b.calls { // After an error, the next batch may reach another server.
		ln.transport.Rediscover()
		ln.server.Forget()
		ln.server.unchecked.trust.Suspend(now)
		ln.transport.proof.drop(now) // After NOSCRIPT too. Without a grace period, that is the only sign of a new shard.
	}
	if o.unreachable == nil || o.replies > 0 {
		ln.silentSince = time.Time{}
	} else if ln.silence(now) >= briefRetry {
		ln.failWaiting(b, o.unreachable, now)
	}
}

// finishCommand gives the calls of a command their results, and updates what the lane knows about its server.
func (ln *lane) finishCommand(cmd *command, o *outcome, now time.Time) {
	v := &cmd.version
	report, replies := wire.CutReport(cmd.Val())
	ranIn := v.epoch
	var epoch *grace.Epoch // that a checked script has found
	if cmd.Err() == nil {
		if _, isMarker := cmd.op().(*wire.Marker); cmd.withSource && !isMarker {
			ln.server.loaded[v.script] = true
		}
		if v.kind == checked {
			ranIn = report.Epoch
			epoch = ln.onChecked(cmd, report, now)
		}
		if !cmd.wasRewritten() {
			ln.transport.proof.markSeen(ranIn.ID, cmd.calls[0].Key, now)
		}
	} else if v.kind == unchecked && isNoScript(cmd.Err()) {
		ln.onUncheckedMissing(now)
	}

	for _, c := range cmd.calls {
		reply := replies
		err := cmd.Err()
		if cmd.shared != nil && err == nil {
			reply, replies, err = wire.CutBatchReply(replies)
		}
		r := wire.Result{Sent: cmd.batch.sent(), Replicated: cmd.replicated || ln.replicas.Count == 0, Epoch: ranIn}
		r.Reply, r.Err = wire.ParseReply(c.Op, reply, err)
		if r.Err != nil {
			r.MayHaveRun = cmd.written.Load() && !provesNotRun(r.Err)
			ln.onError(c, &r, now)
		} else {
			ln.onReply(&r, now)
		}
		o.add(c, &r)
		c.onAttemptResult(cmd, r, epoch, now)
	}
}

func (ln *lane) onError(c *Call, r *wire.Result, now time.Time) {
	r.Permanent = Permanent(r.Err)
	if isReadOnly(r.Err) {
		ln.probePool(c.Key, now)
	}
}

// onReply turns the replies of attempts that did nothing into errors.
func (ln *lane) onReply(r *wire.Result, now time.Time) {
	ln.server.Observe(&r.Reply, now)
	switch r.Status {
	case wire.Late:
		r.Err = errLate
	case wire.Skipped:
		r.Err = errSkipped
	case wire.Large:
		r.Err = errLarge
	case wire.InGrace, wire.UnknownEpoch:
		r.Err = errGrace
		ln.server.Forget() // The attempt may have been the one that was to test the server.
	case wire.Evicts:
		r.Err = ErrEvicts
		r.Permanent = true
	}
}
