package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// This file chooses between the checked and the unchecked version of a script. [grace.Trust] explains them.

// reloadPause is the time between two attempts to load an unchecked script that fail.
const reloadPause = 10 * time.Second

// A version is the text that one attempt runs.
type version struct {
	kind   versionKind
	script *scripts.Script
	epoch  wire.Epoch // of an unchecked one
	rules  wire.Rules // of a checked one
}

type versionKind uint8

const (
	plain versionKind = iota // there is no grace period
	checked
	unchecked
)

// uncheckedScripts are those that one server has, for one epoch.
type uncheckedScripts struct {
	trust  grace.Trust
	epoch  wire.Epoch
	loaded map[*scripts.Script]*scripts.Script // by the plain version
	// loadFrom is when the next one may be loaded. It is in the future while one is being loaded.
	loadFrom time.Time
}

// versionFor chooses the version for the next attempt of an operation.
func (ln *lane) versionFor(op wire.Scripted, now time.Time) version {
	script := op.Script()
	u := &ln.server.unchecked
	epochs := ln.transport.Epochs
	if epochs == nil || script.Checked == nil || u.trust.IsHidden(now) {
		return version{kind: plain, script: script}
	}
	if epoch, trusted := u.trust.Epoch(now); trusted && epoch == u.epoch && u.loaded[script] != nil && !u.trust.TakeCheck(now) {
		return version{kind: unchecked, script: u.loaded[script], epoch: epoch}
	}
	return version{kind: checked, script: script.Checked, rules: epochs.Rules(op, now)}
}

// onChecked takes the report of a checked script, and returns its epoch if it has one.
func (ln *lane) onChecked(cmd *command, report wire.Report, now time.Time) *grace.Epoch {
	t := ln.transport
	e := t.Epochs.Observe(report, cmd.version.rules, cmd.calls[0].Call, now)
	t.proof.onEpoch(report.ID, cmd.calls[0].Key, now)
	ln.server.unchecked.trust.OnChecked(e, cmd.batch.sent())
	if e != nil && !e.IsOpen() {
		t.advanceEpoch(e, now)
	}
	ln.loadUnchecked(cmd.op().Script(), cmd.calls[0].Key, now)
	return e
}

// onUncheckedMissing is called after NOSCRIPT. The server has lost its scripts, or it is another one.
func (ln *lane) onUncheckedMissing(now time.Time) {
	ln.server.unchecked.trust.OnScriptMissing(now)
	clear(ln.server.unchecked.loaded)
}

// Distrust makes the next call to each server a checked one. Call it when a connection has been lost.
func (t *Transport) Distrust() {
	t.locked(func(now time.Time) {
		t.proof.drop(now)
		for _, ln := range t.lanes {
			ln.server.unchecked.trust.Suspend(now)
		}
	})
}

// loadUnchecked loads the unchecked version of a script in the background, if that is allowed and needed.
func (ln *lane) loadUnchecked(script *scripts.Script, key string, now time.Time) {
	u := &ln.server.unchecked
	epoch, trusted := u.trust.Epoch(now)
	client := ln.client()
	if !trusted || !script.IsFrequent || client == nil || now.Before(u.loadFrom) {
		return
	}
	if epoch != u.epoch {
		u.epoch = epoch
		u.loaded = map[*scripts.Script]*scripts.Script{}
	}
	if u.loaded[script] != nil {
		return
	}
	u.loadFrom = now.Add(reloadPause)
	go func() {
		text := script.Unchecked(epoch.ID, epoch.KeepsKeys)
		if loadInEpoch(client, text, key, epoch.ID) {
			ln.transport.locked(func(time.Time) {
				u.loadFrom = time.Time{}
				if u.epoch == epoch {
					u.loaded[script] = text
				}
			})
		}
	}()
}

// loadInEpoch loads a script, but only into a server that is in the epoch. A restart closes every connection.
// So the script is sent on the very connection that has just shown the epoch.
//
// It uses EVAL, because Redis 6.2 would copy what SCRIPT LOAD loads to its replicas.
func loadInEpoch(client single, script *scripts.Script, key, epoch string) (ok bool) {
	conn := client.Conn()
	defer conn.Close()
	eval := func(args ...any) (string, error) {
		cmd := onceCommand{Cmd: redis.NewCmd(context.Background(), args...)}
		if err := conn.Process(context.Background(), cmd); err != nil {
			return "", err
		}
		return cmd.Text()
	}
	reply, err := eval("eval", scripts.Survey.Checked.Source, 1, key, scripts.Survey.Name, wire.Rules{}.Encode())
	if report, _ := wire.CutReport(reply); err != nil || report.ID != epoch {
		return false
	}
	_, err = eval("eval", script.Source, 1, key)
	return err == nil
}
