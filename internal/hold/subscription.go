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

// Listening reports whether messages can be expected to arrive.
func (t *Table) Listening() bool {
	return t.subscription.state != unsubscribed && !t.subscription.echoMissed
}

// OnSubscribed is called when Redis confirms the subscription. Whatever was published before that has been lost.
func (t *Table) OnSubscribed() {
	t.subscription.state, t.subscription.since = unverified, t.Now
	t.OnMessagesLost(anyKey)
}

func anyKey(string) bool { return true }

// OnMessagesLost makes the waiters and holders of some locks ask for whatever may have been published to them.
func (t *Table) OnMessagesLost(affects func(key string) bool) {
	t.heartbeatNow(affects)
	delay := syncDelay
	for _, h := range sortedValues(t.holds) {
		if h.state.isHeld() && affects(h.spec.Key) {
			h.renewal.mayHaveMissedBreak = true
			t.renewWithin(h, delay)
			delay += syncGap
		}
	}
}

// OnUnsubscribed is called when the subscription has failed. Waiters poll from then on.
func (t *Table) OnUnsubscribed(cause error) {
	if t.subscription.state == verified {
		t.heartbeatNow(anyKey)
	}
	t.subscription.state = unsubscribed
	t.stopTimer(&t.subscription.timeout)
	t.onMessagesFailed(cause)
}

func (t *Table) heartbeatNow(affects func(key string) bool) {
	for _, w := range sortedValues(t.waiters) {
		if affects(w.key) {
			t.scheduleHeartbeat(w, t.Now)
		}
	}
}

func (t *Table) onMessagesFailed(cause error) {
	t.subscription.lastFailure = t.Now
	if !t.subscription.warned {
		t.subscription.warned = true
		t.warn("no pub/sub: waiters poll every 100 ms until it works", cause)
	}
}

// takeEcho reports whether the request that is about to be sent should ask for an echo.
func (t *Table) takeEcho() bool {
	s := &t.subscription
	quiet := t.Now.Sub(s.lastMessage) >= echoAfter && t.Now.Sub(s.lastEcho) >= echoAfter
	if s.state == verified && t.Now.Sub(s.lastFailure) >= recoveryTime && !quiet {
		return false
	}
	s.lastEcho = t.Now
	return true
}

// ExpectMessage says that a message to the client was published, or will be, after the time since.
// If no message at all arrives within timeout, the subscription is replaced.
func (t *Table) ExpectMessage(since time.Time, timeout time.Duration) {
	s := &t.subscription
	if s.state != unsubscribed && !s.since.After(since) && s.lastMessage.Before(since) && !s.timeout.isSet() {
		t.setTimer(&s.timeout, s, t.Now.Add(timeout))
	}
}

func (s *subscription) onTimer(t *Table) {
	s.echoMissed, t.Effects.Resubscribe = true, true
	t.OnUnsubscribed(errMessageMissed)
}

// OnMessage is called for every message that arrives. One with an unknown token is late or
// is an echo, and shows only that the subscription works.
func (t *Table) OnMessage(token string, m wire.Reply) {
	s := &t.subscription
	s.lastMessage, s.echoMissed = t.Now, false
	s.warned = s.warned && t.Now.Sub(s.lastFailure) < recoveryTime
	if s.state == unverified {
		s.state = verified
	}
	t.stopTimer(&s.timeout)

	switch h := t.holds[token]; {
	case h == nil:
	case h.state == queued:
		t.onWaiterMessage(h, &m)
	case h.state == acquiring:
		h.wait.pendingMessage = &m
	case m.Status == wire.Gone && h.state == confirming:
		t.confirm(h) // The reply that is on its way may be from before the break.
	case m.Status == wire.Gone:
		t.OnBroken(token)
	case h.state == upgrading:
		t.pollUpgrade(h)
	}
}

// OnBroken loses the hold with a token, if this client has it. Its holders are told to stop
// even if they were told before, so that they have certainly been told when the driver returns.
func (t *Table) OnBroken(token string) {
	if h := t.holds[token]; h != nil {
		t.lose(h, errBroken)
	}
}
