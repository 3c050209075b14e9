package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// After echoAfter without a message, a request asks for an echo. That must arrive within echoTimeout.
	echoAfter   = 500 * time.Millisecond
	echoTimeout = 2 * time.Second
	// recoveryTime is for how long after a failure every request asks for an echo, because messages may fail for some keys only.
	recoveryTime = 5 * time.Second
	// syncGap spreads the renewals that follow a new subscription.
	syncGap = 200 * time.Microsecond
)

// subscription is what a client knows about its pub/sub connection.
//
// That connection can stop delivering messages without any error: a firewall drops its packets, or it stays
// on a former primary. A PING would not show the second case. So requests ask the script to publish an
// empty message, the echo, in the same way as it publishes grants. Until one has arrived, waiters poll.
type subscription struct {
	table       *Table
	state       subscriptionState
	since       time.Time // when Redis confirmed the latest subscription
	lastMessage time.Time
	lastEcho    time.Time // when a request last asked for one
	lastFailure time.Time // of the subscription, or of a script's PUBLISH
	// timeout is set while a message is expected.
	timeout timer
	// echoMissed means that an expected message did not arrive, and nothing has arrived since.
	echoMissed bool
	warned     bool // that waiters poll, since messages last worked
}

type subscriptionState uint8

const (
	unsubscribed subscriptionState = iota
	unverified                     // Redis has confirmed it, but no message has come through it yet
	verified
)

// beganAfter reports whether the client may have missed a message that was published after t.
func (s *subscription) beganAfter(t time.Time) bool { return !s.since.Before(t) }

// isReconnecting reports whether a subscription has worked before, and is being replaced.
func (s *subscription) isReconnecting() bool { return s.state == unsubscribed && !s.since.IsZero() }

// Listening reports whether messages can be expected to arrive.
func (t *Table) Listening() bool {
	return t.subscription.state != unsubscribed && !t.subscription.echoMissed
}

// OnSubscribed is called when Redis confirms the subscription. Whatever was published before that has been lost.
func (t *Table) OnSubscribed() {
	if t.subscription.isReconnecting() {
		t.surveyAfter(0)
	}
	t.subscription.state = unverified
	t.subscription.since = t.now
	t.OnMessagesLost(anyKey)
}

func anyKey(string) bool { return true }

// OnMessagesLost makes the waiters and holders of some locks ask for whatever may have been published to them.
func (t *Table) OnMessagesLost(affects func(key string) bool) {
	t.subscription.heartbeatNow(affects)
	t.renewSoon(func(h *hold) bool { return affects(h.spec.Key) })
}

// renewSoon makes some of the holds that are held look for a break that they may have missed.
func (t *Table) renewSoon(chosen func(*hold) bool) {
	delay := syncDelay
	for _, h := range sortedValues(t.holds) {
		if h.state.isHeld() && chosen(h) {
			h.renewal.mayHaveMissedBreak = true
			h.renewWithin(delay)
			delay += syncGap
		}
	}
}

// OnUnsubscribed is called when the subscription has failed. Waiters poll from then on.
func (t *Table) OnUnsubscribed(cause error) {
	s := &t.subscription
	if s.state == verified {
		s.heartbeatNow(anyKey)
	}
	wasListening := s.state != unsubscribed
	s.state = unsubscribed
	t.stopTimer(&s.timeout)
	if wasListening {
		t.renewSoon((*hold).pollsForBreak)
		t.surveyAfter(reconnectWait)
	}
	s.onFailure(cause)
}

func (s *subscription) heartbeatNow(affects func(key string) bool) {
	for _, w := range sortedValues(s.table.waiters) {
		if affects(w.key) {
			w.scheduleHeartbeat(s.table.now)
		}
	}
}

func (s *subscription) onFailure(cause error) {
	s.lastFailure = s.table.now
	if !s.warned {
		s.warned = true
		s.table.warn("no pub/sub: waiters poll every 100 ms until it works", cause)
	}
}

func (s *subscription) failedRecently() bool { return s.table.now.Sub(s.lastFailure) < recoveryTime }

// takeEcho reports whether the request that is about to be sent should ask for an echo.
func (s *subscription) takeEcho() bool {
	now := s.table.now
	quiet := now.Sub(s.lastMessage) >= echoAfter && now.Sub(s.lastEcho) >= echoAfter
	if s.state == verified && !s.failedRecently() && !quiet {
		return false
	}
	s.lastEcho = now
	return true
}

// ExpectMessage says that a message to the client was published, or will be, after the time since.
// If no message at all arrives within timeout, the subscription is replaced.
func (t *Table) ExpectMessage(since time.Time, timeout time.Duration) {
	s := &t.subscription
	wasSubscribed := s.state != unsubscribed && !s.since.After(since)
	if wasSubscribed && s.lastMessage.Before(since) && !s.timeout.isSet() {
		t.setTimer(&s.timeout, s, t.now.Add(timeout))
	}
}

func (s *subscription) onTimer() {
	s.echoMissed = true
	s.table.effects.Resubscribe = true
	s.table.OnUnsubscribed(errMessageMissed)
}

// OnMessage is called for every message that arrives. One with an unknown token is late or
// is an echo, and shows only that the subscription works.
func (t *Table) OnMessage(token string, m wire.Reply) {
	s := &t.subscription
	s.lastMessage = t.now
	s.echoMissed = false
	if !s.failedRecently() {
		s.warned = false
	}
	if s.state == unverified {
		s.state = verified
	}
	t.stopTimer(&s.timeout)
	if h := t.holds[token]; h != nil {
		h.onMessage(m)
	}
}

func (h *hold) onMessage(m wire.Reply) {
	switch {
	case h.state == queued:
		h.onWaiterMessage(&m)
	case h.state == acquiring:
		h.wait.pendingMessage = &m
	case m.Status == wire.Gone && h.state == confirming:
		h.confirm() // The reply that is on its way may be from before the break.
	case m.Status == wire.Gone:
		h.lose(errBroken)
	case m.Status == wire.MustRenew:
		h.verify()
	case h.state == upgrading:
		h.pollUpgrade()
	}
}

// OnBroken loses the hold with a token, if this client has it. Its holders are told to stop
// even if they were told before, so that they have certainly been told when the driver returns.
func (t *Table) OnBroken(token string) {
	if h := t.holds[token]; h != nil {
		h.lose(errBroken)
	}
}
