package interlock

import (
	"maps"
	"slices"
)

// model is what the Lua state machine must do, written as plainly as it can be:
// two lists, no bounds on work, and the dead leave the moment that they die.
// Times are microseconds.
type model struct {
	now, last        int64
	holders, waiters []party
	sessions         map[string]int64 // by client: until when its waiters live
	upgrader         string
	messages         []string // "<client> <token> <status>"
}

type party struct {
	token, client          string
	mode                   Mode
	permits, capacity, ttl int64
	stamp, fence, deadline int64
	sequence               int64
	released               bool
}

func (m *model) clone() *model {
	c := *m
	c.holders, c.waiters, c.sessions = slices.Clone(m.holders), slices.Clone(m.waiters), maps.Clone(m.sessions)
	return &c
}

func find(parties []party, token string) *party {
	if i := slices.IndexFunc(parties, func(p party) bool { return p.token == token }); i >= 0 {
		return &parties[i]
	}
	return nil
}

func (m *model) remove(gone func(party) bool) {
	m.holders, m.waiters = slices.DeleteFunc(m.holders, gone), slices.DeleteFunc(m.waiters, gone)
	if find(m.holders, m.upgrader) == nil {
		m.upgrader = ""
	}
}

func (m *model) removeToken(token string) { m.remove(func(p party) bool { return p.token == token }) }

func (m *model) pass(d int64) {
	m.now += d
	m.remove(func(p party) bool { return m.expiry(p) <= m.now })
}

func (m *model) expiry(p party) int64 {
	if p.fence == 0 {
		return m.sessions[p.client]
	}
	return p.deadline
}

func (m *model) stamp() int64 {
	m.last = max(m.last+1, m.now)
	return m.last
}

func (m *model) fits(p party) bool {
	used := p.permits
	for _, h := range m.holders {
		if h.mode == ModeExclusive || p.mode == ModeExclusive {
			return false
		}
		used += h.permits
	}
	return m.upgrader == "" && (p.mode != ModePermits || used <= p.capacity)
}

func (m *model) grant(p party, limit int64) {
	p.stamp = m.stamp()
	p.fence, p.deadline = p.stamp, min(p.stamp+p.ttl, limit)
	m.holders = append(m.holders, p)
}

func (m *model) tell(p party, s status) {
	m.messages = append(m.messages, p.client+" "+p.token+" "+string(s))
}

func (m *model) settle() status {
	if m.upgrader != "" && len(m.holders) == 1 {
		m.holders[0].mode, m.holders[0].fence, m.upgrader = ModeExclusive, m.stamp(), ""
		m.tell(m.holders[0], statusHeld)
	}
	for len(m.waiters) > 0 && m.fits(m.waiters[0]) {
		head := m.waiters[0]
		m.waiters = m.waiters[1:]
		m.grant(head, m.sessions[head.client])
		m.tell(head, statusHeld)
	}
	return statusDone
}

func (m *model) acquire(p party, maxWaiters int) status {
	m.settle()
	switch {
	case find(m.holders, p.token) != nil:
		return statusHeld
	case find(m.waiters, p.token) != nil:
		return statusQueued
	case len(m.waiters) == 0 && m.fits(p):
		m.grant(p, 1<<62)
		return statusHeld
	case maxWaiters == 0:
		return statusLocked
	case len(m.waiters) >= maxWaiters:
		return statusFull
	}
	p.stamp = m.stamp()
	m.waiters = append(m.waiters, p)
	m.sessions[p.client] = m.now + sessionTTL.Microseconds()
	return statusQueued
}

func (m *model) keep(token string, t terms, extension, maxHold int64) status {
	m.settle()
	if w := find(m.waiters, token); w != nil && t.stamp == 0 {
		return statusQueued
	}
	h := find(m.holders, token)
	if h == nil || h.released || t.stamp != 0 && t.stamp != h.stamp {
		return statusGone
	}
	h.deadline = max(h.deadline, min(max(h.stamp+h.ttl, m.now+extension), h.stamp+maxHold))
	if t.sequence > h.sequence {
		h.sequence, h.mode, h.fence = t.sequence, ModeRead, t.fence
		if t.mode == ModeExclusive && m.upgrader == "" {
			m.upgrader = token
		} else if t.mode == ModeRead && m.upgrader == token {
			m.upgrader = ""
		}
		m.settle()
	}
	switch {
	case m.upgrader == token:
		return statusUpgrading
	case find(m.holders, token).mode != t.mode:
		return statusRefused
	}
	return statusHeld
}

func (m *model) release(token string, notBefore int64) status {
	defer m.settle()
	switch h := find(m.holders, token); {
	case h == nil && find(m.waiters, token) == nil:
		return statusGone
	case h != nil && h.released:
	case h != nil && notBefore > m.now:
		h.released, h.deadline = true, notBefore
		if m.upgrader == token {
			m.upgrader = ""
		}
	default:
		m.removeToken(token)
	}
	return statusDone
}

func (m *model) beat(client string) status {
	if slices.ContainsFunc(m.waiters, func(p party) bool { return p.client == client }) {
		m.sessions[client] = m.now + sessionTTL.Microseconds()
	}
	m.settle()
	return statusBeat
}

func (m *model) transfer(from string, to party) status {
	h := find(m.holders, to.token)
	if h == nil {
		h = find(m.holders, from)
	}
	if h == nil || h.released {
		return statusGone
	}
	if m.upgrader == h.token {
		m.upgrader = ""
	}
	h.token, h.client, h.ttl = to.token, to.client, to.ttl
	return statusHeld
}

func (m *model) evict(token string, fence int64) status {
	defer m.settle()
	h := find(m.holders, token)
	if h == nil || fence != 0 && fence != h.fence {
		return statusGone
	}
	m.tell(*h, statusGone)
	m.removeToken(token)
	return statusDone
}
