package transport

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// This file decides which calls of a batch share one command. That halves what they cost Redis.
//
// Calls on one key may always share. Calls on several keys may do so only with the proof of proof.go.

// A group is the calls of a batch that may share a command.
type group struct {
	size int
	// cmd is the command that further calls join.
	cmd *command
}

// sharing is a lane's plan for the batch that it is filling. It is kept so that its map is used again.
type sharing struct {
	// groups are by key. With the proof there is only one, for the empty key.
	groups    map[string]group
	allKeys   bool
	forbidden bool
}

// plan counts the groups of the calls, and returns how many commands they need.
func (ln *lane) plan(calls []*Call, now time.Time) (commands int) {
	s := &ln.sharing
	s.forbidden = len(calls) < 2 || !ln.mayShare(now)
	if s.forbidden {
		return len(calls)
	}
	s.allKeys = ln.transport.proof.holds(now)
	for _, c := range calls {
		key, ok := ln.groupKey(c, now)
		if !ok {
			commands++
			continue
		}
		g := s.groups[key]
		if g.size%wire.MaxBatchCalls == 0 {
			commands++
		}
		g.size++
		s.groups[key] = g
	}
	if s.allKeys || len(s.groups) >= worthProving {
		ln.transport.wantProof(calls, now)
	}
	return commands
}

// mayShare is false while the calls of the lane need answers of their own about the server's epoch.
func (ln *lane) mayShare(now time.Time) bool {
	trust := &ln.server.unchecked.trust
	return ln.transport.Epochs == nil || trust.IsHidden(now) || trust.IsOpen()
}

func (ln *lane) groupKey(c *Call, now time.Time) (key string, ok bool) {
	if ln.sharing.forbidden || c.goesAlone || !wire.CanBatch(c.Op, &ln.server.ServerInfo, now) {
		return "", false
	}
	if ln.sharing.allKeys {
		return "", true
	}
	return c.Key, true
}

// addAll makes the next attempt of each call, as planned.
func (b *batch) addAll(calls []*Call) {
	ln := b.lane
	// This comes first, because encoding one call can change whether the next one may share.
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
	for i := range b.commands {
		b.commands[i].encode()
	}
}
