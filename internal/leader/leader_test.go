package leader_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/leader"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

var start = time.Unix(1_800_000_000, 0)

// page is the reply for a lock whose first entry has a TTL of 10 s, and was granted at the start.
func page(state wire.EntryState, left time.Duration, notes string) *wire.Result {
	now := start.UnixMicro()
	text := fmt.Sprintf("\ntoken %c %d %d %d x 0 0 10000 0 client alice %s", state, now, now, now+left.Microseconds(), notes)
	return &wire.Result{Reply: wire.Reply{Status: wire.Paged, Now: now, Text: text}}
}

func TestWhoLeads(t *testing.T) {
	candidate := wire.Note(wire.NoteLeader, "a value")
	want := leader.Reading{Leader: leader.Leader{Value: "a value", Owner: "alice", Term: start.UnixMicro(), Since: start}, Now: start.UnixMicro(), Deadline: start.Add(time.Minute).UnixMicro()}
	if got := leader.Parse("key", page(wire.StateHolding, time.Minute, candidate)); got != want {
		t.Errorf("got %+v", got)
	}
	if got := leader.Parse("key", page(wire.StateHolding, time.Second, wire.InOffice("a value"))); got.Leader != want.Leader {
		t.Errorf("a leader that says so: got %+v", got)
	}
	for name, r := range map[string]*wire.Result{
		"a free lock":                         {Reply: wire.Reply{Status: wire.Paged}},
		"another library's lock":              {Reply: wire.Reply{Status: wire.Foreign}},
		"a mutex":                             page(wire.StateHolding, time.Minute, ""),
		"a hold that has outlived its leader": page(wire.StateHolding, time.Minute, wire.OutOfOffice),
		"a waiting candidate":                 page(wire.StateWaiting, time.Minute, candidate),
		"a leader that has resigned":          page(wire.StateReleased, time.Minute, candidate),
		"a candidate that has not claimed it": page(wire.StateHolding, 3*time.Second, candidate),
	} {
		if got := leader.Parse("key", r); got.Leader != (leader.Leader{}) || got.Err != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	for want, r := range map[error]*wire.Result{lockerr.ErrWrongKey: {Reply: wire.Reply{Status: wire.Wrong}}, io.EOF: {Err: io.EOF}} {
		if got := leader.Parse("key", r); !errors.Is(got.Err, want) {
			t.Errorf("got %+v, want %v", got, want)
		}
	}
}

func term(n int64) leader.Reading {
	return leader.Reading{Leader: leader.Leader{Term: n}, Deadline: time.Minute.Microseconds(), Sent: start}
}

// yields reads an election once, and returns the terms that the observers then yield. -1 means none.
func yields(w *leader.Watch, r leader.Reading, observers ...*leader.Observer) string {
	w.StartRead(start, true)
	w.OnRead(start, r)
	var terms []int64
	for _, o := range observers {
		next, ok := w.Next(o)
		terms = append(terms, map[bool]int64{true: next.Leader.Term, false: -1}[ok])
	}
	return fmt.Sprint(terms)
}

func TestObserverYieldsEachChangeOnce(t *testing.T) {
	var w leader.Watch
	o := w.NewObserver()
	for i, step := range []struct {
		read int64
		want string
	}{{0, "[0]"}, {0, "[-1]"}, {5, "[5]"}, {5, "[-1]"}, {7, "[7]"}, {5, "[0]"}, {0, "[-1]"}, {8, "[8]"}} {
		if got := yields(&w, term(step.read), o); got != step.want {
			t.Fatalf("read %d: got %s, want %s", i, got, step.want)
		}
	}
}

func TestLowerTermIsYieldedAfterTheClockStepsBack(t *testing.T) {
	// The second read is 100 s after the first. Drift explains a server's clock that has advanced by 99 s.
	for advanced, want := range map[time.Duration]string{99 * time.Second: "[0]", 98 * time.Second: "[5]"} {
		var w leader.Watch
		o, lower := w.NewObserver(), term(5)
		yields(&w, term(7), o)
		lower.Sent, lower.Now = start.Add(100*time.Second), advanced.Microseconds()
		if got := yields(&w, lower, o); got != want {
			t.Errorf("after %v: got %s, want %s", advanced, got, want)
		}
	}
}

func TestLowerTermIsYieldedOnceItsLeaderRenews(t *testing.T) {
	var w leader.Watch
	o := w.NewObserver()
	for i, step := range []struct {
		term, deadline int64
		want           string
	}{{7, 10, "[7]"}, {7, 20, "[-1]"}, {4, 30, "[0]"}, {5, 40, "[-1]"}, {5, 40, "[-1]"}, {5, 50, "[5]"}} {
		r := term(step.term)
		r.Deadline = step.deadline
		if got := yields(&w, r, o); got != step.want {
			t.Fatalf("read %d: got %s, want %s", i, got, step.want)
		}
	}
}

func TestNewObserverIgnoresAReadFromBeforeItsCall(t *testing.T) {
	var w leader.Watch
	w.StartRead(start, true)
	o := w.NewObserver()
	w.OnRead(start, term(5))
	if r, ok := w.Next(o); ok {
		t.Fatalf("got %+v", r)
	}
	if got := yields(&w, term(5), o); got != "[5]" {
		t.Fatalf("got %s", got)
	}
}

func TestPermanentErrorIsYieldedEvenIfNobodyLed(t *testing.T) {
	var w leader.Watch
	o := w.NewObserver()
	yields(&w, term(0), o)
	yields(&w, leader.Reading{Err: lockerr.ErrWrongKey})
	if r, ok := w.Next(o); !ok || !errors.Is(r.Err, lockerr.ErrWrongKey) {
		t.Fatalf("got %+v, %t", r, ok)
	}
}

func TestNextReadComesAtTheEndOfALeaseThatEndsSoon(t *testing.T) {
	for left, want := range map[time.Duration]time.Duration{0: time.Second, 1500 * time.Millisecond: 1501 * time.Millisecond, time.Minute: time.Second} {
		if got := new(leader.Watch).OnRead(start, leader.Reading{Deadline: left.Microseconds()}).ReadAfter; got != want {
			t.Errorf("with %v left, got %v, want %v", left, got, want)
		}
	}
}

func TestLeaderThatWasNotAnnouncedMakesAMessageDue(t *testing.T) {
	var w leader.Watch
	for i, step := range []struct {
		term          int64
		prompted, due bool
	}{{0, true, false}, {0, false, false}, {5, false, true}, {5, false, false}, {7, true, false}} {
		now := start.Add(time.Duration(i) * time.Second)
		w.StartRead(now, step.prompted)
		since := w.OnRead(start, term(step.term)).MessageSince
		if step.due && !since.Equal(now) || !step.due && !since.IsZero() {
			t.Errorf("read %d: a message is due since %v", i, since)
		}
	}
}

func TestOnlyAReadThatShowsSomethingNewIsAChange(t *testing.T) {
	var w leader.Watch
	var got []bool
	for _, r := range []leader.Reading{
		{Leader: leader.Leader{Term: 5}}, {Leader: leader.Leader{Term: 5}}, {}, {}, {Err: errors.New("denied")},
	} {
		got = append(got, w.OnRead(time.Time{}, r).Changed)
	}
	if want := []bool{true, false, true, false, true}; !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
