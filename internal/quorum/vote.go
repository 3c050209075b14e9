package quorum

import (
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
)

// A call brings the same ticket to every server. So all queues have the same order, and all servers
// hand the lock to the same contender. But their first grants may be split between contenders. Therefore
// a contender that has a minority gives it up from time to time: it queues again with its ticket, and then
// releases its part. The earliest contender gets its own parts back, and those of the others too.
const (
	firstRequeue = 20 * time.Millisecond
	maxRequeue   = time.Second
	// tieTimeout is how long TryLock waits for a silent server whose vote would decide.
	tieTimeout = 250 * time.Millisecond
	// retryPause is about how long a vote waits before it asks a server again after an error.
	retryPause = 100 * time.Millisecond
)

// An Env answers a vote's questions about the world. P is the driver's type for a part, whose zero value means none.
type Env[P comparable] struct {
	// StopCause returns why the context of a part has ended, or nil.
	StopCause func(part P) error
	// Silence returns for how long the client of a server has been waiting for any answer from it.
	Silence     func(server int) time.Duration
	IsPermanent func(error) bool
	Jitter      func(time.Duration) time.Duration
}

// A Vote collects parts of a Majority until it has more than half.
type Vote[P comparable] struct {
	// AwaitAll makes a vote that has its majority wait a moment for the other servers. One
	// of them may report that two clients reach the same server, which then has voted twice.
	AwaitAll bool

	call         *Call
	env          Env[P]
	servers      []server[P]
	requeueAt    time.Time // zero unless the vote is split
	requeuePause time.Duration
	finished     bool
}

// server is what a vote knows about one server. While it queues again, it has both a part and a call.
type server[P comparable] struct {
	part        P
	state       callState
	err         error // of the last call
	silentSince time.Time
	retryAt     time.Time
}

type callState uint8

const (
	noCall callState = iota
	calling
	callQueued
)

// NewVote returns a vote that has not asked any server yet.
func NewVote[P comparable](call *Call, servers int, env Env[P]) *Vote[P] {
	return &Vote[P]{call: call, env: env, servers: make([]server[P], servers), requeuePause: firstRequeue}
}

// An Action is work for the driver on one server. The order matters: with the part still
// held, a TryLock would be refused by the caller's own part.
type Action[P comparable] struct {
	Server  int
	Release P    // first, release this part, if it is not zero
	Call    bool // then ask the server for a part, and report that with OnQueued and OnReturn
}

// A Step is the state of a vote after an event.
type Step[P comparable] struct {
	Outcome Outcome
	Err     error     // if Lost
	WakeAt  time.Time // if Pending: when to call Step again without an event
	Actions []Action[P]
}

// OnQueued is called when the call to a server has joined its queue.
func (v *Vote[P]) OnQueued(server int) {
	s := &v.servers[server]
	s.state = callQueued
	s.err = nil
}

// OnReturn is called when the call to a server has returned a part or an error. It returns
// a part that must be released, and one that should join the lease because the vote has finished.
func (v *Vote[P]) OnReturn(now time.Time, server int, part P, err error) (release, late P) {
	var none P
	s := &v.servers[server]
	s.state = noCall
	s.err = err
	s.retryAt = now.Add(v.env.Jitter(retryPause))
	switch {
	case !v.finished:
		release = s.part // It still has one if it was queueing again.
		s.part = part
	case s.part != none: // The part that it was giving up belongs to the lease now.
		release = part
	default:
		late = part
	}
	return release, late
}

// Finish ends the vote, and returns its parts.
func (v *Vote[P]) Finish() (parts []P) {
	var none P
	v.finished = true
	for _, s := range v.servers {
		if s.part != none {
			parts = append(parts, s.part)
		}
	}
	return parts
}

// Canceled returns the error of a vote whose context has ended. The driver first waits for the calls to
// return, because only those know whether they were waiting behind another library's lock, which has no queue.
func (v *Vote[P]) Canceled(ctxErr error) error {
	for _, s := range v.servers {
		if v.call.Locked == nil && errors.Is(s.err, lockerr.ErrLocked) {
			v.call.Locked = lockerr.ErrLocked
		}
	}
	return lockerr.Join(v.call.Locked, ctxErr)
}

// Step is called at the start, after each event, when a part stops, and at WakeAt.
func (v *Vote[P]) Step(now time.Time) (step Step[P]) {
	var none P
	var t tally
	var expired error // why the first part that has stopped did so
	requeuing := !v.requeueAt.IsZero() && !now.Before(v.requeueAt)
	for i := range v.servers {
		s := &v.servers[i]
		action := Action[P]{Server: i}
		if s.part != none {
			stopCause := v.env.StopCause(s.part)
			if expired == nil {
				expired = stopCause
			}
			// A part is given up only once the new call has its place in the
			// queue. Otherwise the server could grant the lock to a later contender.
			if stopCause != nil || s.state == callQueued {
				action.Release = s.part
				s.part = none
			}
		}
		if v.shouldCall(now, s, requeuing) {
			action.Call = true
			s.state = calling
			s.silentSince = now.Add(-v.env.Silence(i))
		}
		if action.Call || action.Release != none {
			step.Actions = append(step.Actions, action)
		}
		v.count(&t, s)
	}
	if t.refusal != nil {
		v.call.Locked = t.refusal
	}
	if expired != nil {
		step.Err = v.call.Check(Restart(expired), nil)
	}
	if step.Err == nil {
		step.WakeAt, step.Err = v.decide(now, t, requeuing)
	}
	switch {
	case step.Err != nil:
		step.Outcome = Lost
	case !step.WakeAt.After(now):
		step.Outcome = Won
	case t.failed > 0 && step.WakeAt.Sub(now) > retryPause:
		step.WakeAt = now.Add(retryPause) // In time to ask the failed servers again.
	}
	return step
}

// shouldCall reports whether a server is to be asked for a part now.
func (v *Vote[P]) shouldCall(now time.Time, s *server[P], requeuing bool) bool {
	var none P
	switch {
	case s.state != noCall:
		return false
	case s.part != none:
		return requeuing
	case s.err == nil:
		return true
	}
	return v.call.Waits && !v.env.IsPermanent(s.err) && !now.Before(s.retryAt)
}

// A tally counts the servers by their latest answers.
type tally struct {
	granted, refused, failed int
	unusable                 int // those of the failed that waiting cannot help
	refusal, failure         error
	silentSince              time.Time // the latest among the servers that have not answered
}

func (v *Vote[P]) count(t *tally, s *server[P]) {
	var none P
	switch {
	case s.part != none:
		t.granted++
	case s.state == callQueued || errors.Is(s.err, lockerr.ErrLocked):
		t.refused++
		// A call that is still queued has no error. One that has returned says who has the lock.
		if s.err != nil {
			t.refusal = s.err
		} else if t.refusal == nil {
			t.refusal = lockerr.ErrLocked
		}
	case s.err != nil:
		t.failed++
		if v.env.IsPermanent(s.err) || errors.Is(s.err, lockerr.ErrQueueFull) {
			t.unusable++
		}
		if v.isBetterToReport(s.err, t.failure) {
			t.failure = s.err
		}
	case s.silentSince.After(t.silentSince):
		t.silentSince = s.silentSince
	}
}

// isBetterToReport reports whether err should replace the failure that has been chosen so far. A duplicate
// server is reported first. Then comes an error that may end by itself, so that callers try again.
func (v *Vote[P]) isBetterToReport(err, chosen error) bool {
	if chosen == nil || errors.Is(err, lockerr.ErrDuplicateServer) {
		return true
	}
	return v.env.IsPermanent(chosen) && !errors.Is(chosen, lockerr.ErrDuplicateServer)
}

// decide returns an error if the vote is lost. Otherwise it returns until when the vote must go on, which is not after now if it is won.
func (v *Vote[P]) decide(now time.Time, t tally, requeuing bool) (until time.Time, err error) {
	need := len(v.servers)/2 + 1
	spare := len(v.servers) - need // how many servers a majority can do without
	waits := v.call.Waits
	// Like a call on one server, a vote waits through an outage only if it knows that others have the lock, or its wait is limited.
	mayOutlastOutage := v.call.Locked != nil || v.call.OutlastsOutage
	waitsThroughOutage := waits && mayOutlastOutage
	// The silent servers no longer matter much if a majority has answered, and not at all if there are none.
	heardEnough := t.granted+t.refused >= need || t.silentSince.IsZero()
	switch {
	case errors.Is(t.failure, lockerr.ErrDuplicateServer):
		return now, t.failure
	case t.granted >= need && v.AwaitAll:
		return t.silentSince.Add(hold.CleanupWait), nil
	case t.granted >= need:
		return now, nil
	case t.unusable > spare, t.failed > spare && !waitsThroughOutage:
		return now, fmt.Errorf("no majority: %d of %d servers failed: %w", t.failed, len(v.servers), t.failure)
	case !waits && t.refused > spare:
		return now, t.refusal
	case !waits && t.refused > 0 && heardEnough:
		// A silent server could still give TryLock its majority, but it may be down. So it gets only a short time.
		if until = t.silentSince.Add(tieTimeout); until.After(now) {
			return until, nil
		}
		return now, t.refusal
	case waits && t.granted > 0 && t.refused > 0:
		// The vote is split. The pause doubles, so that a long wait behind a holder costs few requests.
		if requeuing || v.requeueAt.IsZero() {
			v.requeueAt = now.Add(v.env.Jitter(v.requeuePause))
			v.requeuePause = min(2*v.requeuePause, maxRequeue)
		}
		return v.requeueAt, nil
	}
	v.requeueAt = time.Time{}
	return now.Add(maxRequeue), nil
}
