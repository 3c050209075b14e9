package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A hold is the life of one token. The usual life is: acquire (token_acquire.go), perhaps wait in Redis's
// queue (token_wait.go), be granted (token_grant.go), renew (token_renew.go), and release (token_release.go).
type hold struct {
	table  *Table
	spec   *Spec
	token  string
	params string // of its entry in Redis
	state  State
	timer  timer
	// lastErr is the latest error that is being retried. It explains a later timeout.
	lastErr error

	// requester is nil once the hold has been granted or given up. user is nil until it has been granted.
	requester requester
	user      user

	entry   entry
	wait    wait
	grant   grant
	renewal renewal
	notes   notes
	seen    whereabouts
	reclaim *reclaim // nil unless it is being restored after a restart or a failover (token_reclaim.go)
	// reclaimedAt is when it was last reclaimed. The replies to requests that were sent before then are out of date.
	reclaimedAt time.Time
	upgrade     *upgrade // from the state upgrading on, until the upgrade has been accepted or canceled
	ending      ending   // from the states lost, recording and withdrawing on
}

// entry is what the hold may have put into Redis, and so must release.
type entry struct {
	request *Request // the acquire or the transfer, until its final result
	exists  bool     // a reply has shown an entry for the token
	// mayExist means that an attempt got no answer. It may have made an entry, or may still make one.
	mayExist bool
	// handleToken is set from the start of a Resume until its caller has the lease.
	// If the call fails, the hold goes back to that token instead of being released.
	handleToken string
}

// A holdConfig is what a requester chooses for a new hold.
type holdConfig struct {
	spec *Spec
	// note is stored with the entry, after the spec's params.
	note        string
	tokenPrefix string
	// ticket, unless 0, is the rank to take in Redis's queue.
	ticket int64
}

// newHold returns a hold that has sent nothing yet.
func (t *Table) newHold(r requester, config holdConfig) holdControl {
	// The prefix replaces the start of the token, so that all tokens have the same length.
	token := config.tokenPrefix + t.config.NewToken()[len(config.tokenPrefix):]
	h := &hold{
		table:     t,
		spec:      config.spec,
		token:     token,
		params:    config.spec.Params + config.note,
		state:     acquiring,
		requester: r,
	}
	h.wait.ticket = config.ticket
	h.grant.info.Mode = config.spec.Mode
	h.renewal.longest = config.spec.Stored(config.spec.TTL)
	t.holds[h.token] = h
	t.countByState[h.state]++
	return h
}

func (h *hold) now() time.Time { return h.table.now }

func (h *hold) setTimer(at time.Time) { h.table.setTimer(&h.timer, h, at) }

func (h *hold) onTimer() {
	switch h.state {
	case acquiring:
		h.acquire()
	case held, upgrading, detaching:
		if h.checkValid() {
			h.renewIfDue()
			h.resetTimer()
		}
	case lost: // Nobody has unlocked it, and by now it has expired in Redis.
		h.setState(done)
	case recording:
		h.continueRecording()
	case releasing:
		h.finishRelease(unfinished(h.lastErr))
	case releasePaused:
		h.sendRelease()
	}
}

// heldMode is the mode that the holder may rely on.
func (h *hold) heldMode() wire.Mode {
	if h.upgrade != nil {
		return wire.Read
	}
	return h.grant.info.Mode
}

func (h *hold) view() holdView {
	return holdView{
		spec:        h.spec,
		token:       h.token,
		state:       h.state,
		grant:       h.grant.info,
		mode:        h.heldMode(),
		validUntil:  h.grant.validUntil,
		modeSynced:  h.renewal.syncedSequence == h.grant.info.Sequence,
		writes:      h.notes.wanted.writes,
		mayWrite:    h.notes.allowWrites() && h.reclaim == nil,
		asking:      h.entry.request != nil,
		resuming:    h.entry.handleToken != "",
		ticket:      h.wait.ticket,
		lastErr:     h.lastErr,
		endingSince: h.ending.began,
	}
}
