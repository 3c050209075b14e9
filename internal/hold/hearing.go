package hold

import (
	"errors"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// quiet is how long without a message makes an echo worthwhile.
	quiet       = 500 * time.Millisecond
	echoTimeout = 2 * time.Second
)

var (
	errDeaf    = errors.New("a published message did not arrive")
	errUnheard = errors.New("scripts may not publish to the client's channel, or a hook rewrites its keys")
)

// hearing is what a client knows of its subscription. One can go deaf without an error: its
// connection is black-holed, or stays on a deposed primary. A PING proves too little, so
// scripts publish an echo in the way that they publish grants. Until one arrives, waiters poll.
type hearing struct {
	state  hearingState
	deaf   bool      // an echo was missed, and nothing has arrived since
	warned bool      // about polling
	since  time.Time // when the latest subscription was confirmed
	heard  time.Time
	// timeout is set while an echo is awaited.
	timeout alarm
}

type hearingState uint8

const (
	unsubscribed hearingState = iota
	untested
	tested
)

// beganSince reports whether messages that were published after t may have preceded the subscription.
func (e *hearing) beganSince(t time.Time) bool { return !e.since.Before(t) }

// Listening reports whether messages can be expected to arrive.
func (t *Table) Listening() bool { return t.hearing.state != unsubscribed && !t.hearing.deaf }

// Subscribed looks for whatever was published while the client was not subscribed.
func (t *Table) Subscribed(now time.Time) {
	t.now, t.hearing.state, t.hearing.since = now, untested, now
	t.beatAll()
	for _, h := range inOrder(&t.holds) {
		if h.holds() && !h.unsure {
			h.unsure, h.renewAt = true, earlier(h.renewAt, now.Add(verifyDelay))
			t.schedule(h)
		}
	}
}

// Unsubscribed makes waiters poll.
func (t *Table) Unsubscribed(now time.Time, why error) {
	t.now = now
	if t.hearing.state == tested {
		t.beatAll()
	}
	t.hearing.state = unsubscribed
	t.clearAlarm(&t.hearing.timeout)
	t.warnOfPolling(why)
}

func (t *Table) beatAll() {
	for _, ln := range inOrder(&t.lines) {
		t.beatBy(ln, t.now)
	}
}

func (t *Table) warnOfPolling(why error) {
	if !t.hearing.warned {
		t.hearing.warned, t.Effects.Polling = true, why
	}
}

// wantsEcho is always true once messages have failed, since they may fail for some keys alone.
func (t *Table) wantsEcho() bool {
	e := &t.hearing
	return e.state != tested || e.warned || t.now.Sub(e.heard) >= quiet
}

func (t *Table) expectEcho(sent time.Time) {
	if e := &t.hearing; e.state != unsubscribed && !e.since.After(sent) && e.heard.Before(sent) && e.timeout.place == 0 {
		t.setAlarm(&e.timeout, e, t.now.Add(echoTimeout))
	}
}

func (e *hearing) ring(t *Table) {
	e.deaf, t.Effects.Resubscribe = true, true
	t.Unsubscribed(t.now, errDeaf)
}

// Message takes a published message. One for an unknown token is late, or an echo.
func (t *Table) Message(now time.Time, token string, m wire.Reply) {
	t.now = now
	e := &t.hearing
	if e.heard, e.deaf = now, false; e.state == untested {
		e.state = tested
	}
	t.clearAlarm(&e.timeout)
	h := t.holds.items[token]
	switch {
	case h == nil:
	case h.state == queued:
		t.heardWaiting(h, &m)
	case h.state == asking:
		h.news = &m
	case m.Status == wire.Gone && h.state == confirming:
		t.confirm(h) // The answer that is on its way may be from before the break.
	case m.Status == wire.Gone:
		t.Broken(now, token)
	case h.state == upgrading:
		t.askToUpgrade(h)
	}
}

// Broken loses the hold with a token, if this client has it. It tells the
// holders even if they were told before, so that the caller knows that they have been.
func (t *Table) Broken(now time.Time, token string) {
	t.now = now
	if h := t.holds.items[token]; h != nil {
		t.lose(h, errBroken)
	}
}
