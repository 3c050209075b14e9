package transport

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// This file decides which calls of a batch share one command. That halves what they cost Redis.
//
// Calls on one key need no proof. Calls on several keys need that of proof.go. With a
// grace period, each of those keys must also have been seen on that server (proof_keys.go).

// A group is the calls of a batch that may share a command.
type group struct {
	size int
	// cmd is the command that further calls join.
	cmd *command
}

// sharing is a lane's plan for the batch that it is filling. It is kept so that its map is used again.
type sharing struct {
	// groups are by key. The calls that may share with any key are in the group of the empty key.
	groups map[string]group
	scope  sharingScope
}

// A sharingScope says which calls of a batch may share a command.
type sharingScope uint8

const (
	noSharing    sharingScope = iota // none
	sameKey                          // the calls on one key
	seenKeysOnly                     // those, and calls on different keys if each key is in proof.seen
	allKeys                          // calls on any keys
)

// plan counts the groups of the calls, and returns how many commands they need.
func (ln *lane) plan(calls []*Call, now time.Time) (commands int) {
	s := &ln.sharing
	s.scope = noSharing
	if len(calls) > 1 {
		s.scope = ln.sharingScope(now)
	}
	if s.scope == noSharing {
		return len(calls)
	}
	for _, c := range calls {
		key, ok := ln.groupKey(c, now)
		if !ok {
			commands++
			continue
		}
		g := s.groups[key]
		if g.size%wire.MaxBatchCalls == 0 { // The group is new, or its last command is full.
			commands++
		}
		g.size++
		s.groups[key] = g
	}
	if s.scope != sameKey || len(s.groups) >= worthProving {
		ln.transport.wantProof(calls, now)
	}
	return commands
}

func (ln *lane) sharingScope(now time.Time) sharingScope {
	t := ln.transport
	// waitInCluster repeats a command, and compares one status to learn whether the WAIT covers it. A shared command has a status for each call.
	if t.cluster != nil && ln.replicas.Count > 0 {
		return noSharing
	}
	// Until the server's grace period is known to be over, an acquire may have to wait, which only its own script finds out.
	// A server that hides its epoch has no such period.
	trust := &ln.server.unchecked.trust
	if t.Epochs != nil && !trust.IsHidden(now) && !trust.IsOpen() {
		return noSharing
	}
	switch {
	case !t.proof.holds(now):
		return sameKey
	case t.Epochs == nil: // Without a grace period, replies do not show where a script has run.
		return allKeys
	}
	return seenKeysOnly
}

// groupKey returns the key of a call's group. ok is false if the call needs a command of its own.
func (ln *lane) groupKey(c *Call, now time.Time) (key string, ok bool) {
	scope := ln.sharing.scope
	if scope == noSharing || c.goesAlone || !wire.CanBatch(c.Op, &ln.server.ServerInfo, now) {
		return "", false
	}
	if scope == allKeys || (scope == seenKeysOnly && ln.transport.proof.seen.has(c.Key)) {
		return "", true
	}
	return c.Key, true
}

// addAll makes the next attempt of each call, as planned.
func (b *batch) addAll(calls []*Call) {
	ln := b.lane
	for _, c := range calls {
		key, ok := ln.groupKey(c, b.started)
		g := ln.sharing.groups[key]
		if !ok || g.size < 2 {
			b.add(c, b.newCommand())
			continue
		}
		if g.cmd == nil || len(g.cmd.calls) == wire.MaxBatchCalls {
			g.cmd = b.newCommand()
			ln.sharing.groups[key] = g
		}
		b.add(c, g.cmd)
	}
	clear(ln.sharing.groups)
	// Nothing is encoded before all calls have their commands, because an acquire that is encoded
	// may become the probe for thin locks. groupKey would then let the next acquire share, against the plan.
	for i := range b.commands {
		b.commands[i].encode()
	}
}
