//go:build unix

package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

func TestInspectShowsTheKey(t *testing.T) {
	_, s := world(t)
	s.holding("job")
	s.matches(s.run("inspect", "job", "--prefix", "other:"), `^"job": free\nkey "other:job"\n$`)
	s.matches(s.run("inspect", "interlock:job"), `free\nkey "interlock:interlock:job" .*twice`)
	s.matches(s.run("inspect", "job", "--json"), `(?s)^\{\s+"name": "job",.*"key": "interlock:job"\s+\}\n$`)
}

func TestInspectShowsARecordedFailure(t *testing.T) {
	w, s := world(t)
	n := owner(w, "web")
	fail := func(name, text string) {
		failure := errors.New(text)
		once := n.Once(name, time.Hour, interlock.WithRetryAfter(time.Hour))
		_, _, err := once.Do(t.Context(), func(context.Context) ([]byte, error) { return nil, failure })
		w.Is(err, failure)
	}
	for _, text := range []string{"disk full", "", controlText} {
		name := "job" + text
		fail(name, text)
		shown := s.run("inspect", name)
		s.checkPrintable(shown)
		s.matches(shown, `\nreleased .*\nrecorded failure `+regexp.QuoteMeta(strconv.Quote(text))+`\nkey `)

		var decoded struct{ Failure *string }
		w.OK(json.Unmarshal([]byte(s.run("inspect", name, "--json")), &decoded))
		w.Assert(decoded.Failure != nil, "the JSON has no failure for %q", text)
		w.Assert(*decoded.Failure == text, "got %q, want %q", *decoded.Failure, text)
	}

	// The text of a failure can outlive its record. It does not belong to a later minimum hold.
	w.Unlock(w.Lock(n.Queue("kept", interlock.WithMinHold(time.Hour))))
	n.Enqueue(n.Queue("kept"))
	w.Server.Do("zadd", "interlock:kept", 0, "y1700000000000000an earlier failure")
	s.matches(s.run("inspect", "kept"), `\nreleased .*\nwaiter 1 .*\nkey `)
}
