package interlock

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/introspect"
	"github.com/interlock/interlock/internal/scan"
	"github.com/interlock/interlock/internal/wire"
)

// State is who holds a lock and who waits for it.
type State struct {
	Name    string  `json:"name"`
	Holders []Entry `json:"holders"` // in order of their fences
	Waiters []Entry `json:"waiters"` // in order of service
	// Capacity, unless nil, was set by [Client.SetCapacity] until CapacityExpires.
	Capacity        *int64    `json:"capacity,omitempty"`
	CapacityExpires time.Time `json:"capacity_expires,omitzero"`
}

// Status is what an [Entry] is doing. Only one that is holding or waiting has a live caller.
type Status string

// The statuses.
const (
	StatusHolding  Status = "holding"
	StatusWaiting  Status = "waiting"
	StatusReleased Status = "released" // and kept by its minimum hold
	StatusDetached Status = "detached" // and not yet resumed
	StatusDone     Status = "done"     // the record of a Once
)

// An Entry is one holder or waiter. Its times are from the server's clock, and a
// waiter's Since is earlier than its arrival by the head start of [WithPriority].
// Another library's lock shows as an exclusive holder with only Status and Expires set.
type Entry struct {
	Owner    string            `json:"owner"`
	Status   Status            `json:"status"`
	Mode     Mode              `json:"mode"`
	Permits  int64             `json:"permits,omitempty"` // ModePermits only
	Fence    int64             `json:"fence,omitempty"`   // holders only
	Since    time.Time         `json:"since,omitzero"`
	Expires  time.Time         `json:"expires"` // unless it is renewed
	Metadata map[string]string `json:"metadata,omitempty"`
}

// String describes the state on one line, with control characters escaped.
func (s State) String() string {
	const shown = 5
	var holders []string
	for _, e := range s.Holders[:min(shown, len(s.Holders))] {
		mode := string(e.Mode)
		if e.Mode == ModePermits {
			mode = fmt.Sprintf("%s: %d", mode, e.Permits)
		}
		if e.Status != "" && e.Status != StatusHolding {
			mode = fmt.Sprintf("%s, %s", mode, e.Status)
		}
		holders = append(holders, fmt.Sprintf("%q (%s, fence %d)", e.Owner, mode, e.Fence))
	}
	text := "held by " + strings.Join(holders, ", ")
	if len(s.Holders) == 0 {
		text = "free"
		if s.Capacity != nil && *s.Capacity == 0 {
			text = "paused"
		}
	} else if len(s.Holders) > shown {
		text += fmt.Sprintf(" and %d more", len(s.Holders)-shown)
	}
	if len(s.Waiters) > 0 {
		text += fmt.Sprintf("; %d waiting", len(s.Waiters))
	}
	if s.Capacity != nil {
		text += fmt.Sprintf("; capacity set to %d", *s.Capacity)
	}
	return quote(s.Name) + ": " + text
}

// Inspect returns the live holders and waiters of a lock, and changes nothing.
// A long queue is read a page at a time so as not to block the server; then the
// result is not one instant's, and may miss someone who moved meanwhile.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	r, err := c.read(ctx, name, true)
	if err != nil {
		return State{}, named(name, err)
	}
	return stateOf(ctx, r), nil
}

// read returns the holders of a lock, and its waiters if they are wanted.
func (c *Client) read(ctx context.Context, name string, waiters bool) (scan.Lock, error) {
	if err := c.check(ctx, checkName(name)); err != nil {
		return scan.Lock{}, err
	}
	return c.reader().One(ctx, name, waiters)
}

func (c *Client) reader() scan.Reader {
	return scan.Reader{Prefix: c.prefix, Query: c.query, Run: c.interruptible, IsName: func(name string) bool { return checkName(name) == nil }}
}

func stateOf(ctx context.Context, r scan.Lock) State {
	first := slices.IndexFunc(r.Entries, func(e wire.Entry) bool { return e.Mode == wire.Permits })
	if capacities := introspect.Capacities(ctx); capacities != nil && first >= 0 {
		capacities[r.Name] = r.Entries[first].Capacity
	}
	s := State{Name: r.Name, Holders: []Entry{}, Waiters: []Entry{}}
	if r.FirstPage.Status == wire.Foreign {
		s.Holders = append(s.Holders, Entry{Status: StatusHolding, Mode: ModeExclusive, Expires: time.UnixMicro(r.FirstPage.NextChange)})
	}
	if capacity := r.FirstPage.Capacity; r.FirstPage.CapacityEnds > 0 {
		s.Capacity, s.CapacityExpires = &capacity, time.UnixMicro(r.FirstPage.CapacityEnds)
	}
	for _, stored := range r.Entries {
		e := Entry{
			Owner: stored.Owner, Status: statusOf(stored), Mode: modes[stored.Mode], Permits: stored.Permits, Fence: stored.Fence,
			Since: time.UnixMicro(stored.Stamp), Expires: time.UnixMicro(stored.Deadline), Metadata: stored.Metadata,
		}
		if e.Status == StatusWaiting {
			s.Waiters = append(s.Waiters, e)
		} else {
			s.Holders = append(s.Holders, e)
		}
	}
	slices.SortFunc(s.Holders, func(a, b Entry) int { return cmp.Compare(a.Fence, b.Fence) })
	return s
}

func statusOf(e wire.Entry) Status {
	_, done := e.Notes[wire.NoteDone]
	switch {
	case e.State == wire.StateWaiting:
		return StatusWaiting
	case e.State == wire.StateReleased && done:
		return StatusDone
	case e.State == wire.StateReleased:
		return StatusReleased
	case e.Notes[wire.NoteDetached] == e.Client:
		return StatusDetached
	}
	return StatusHolding
}

// List yields, in no order, the state of each lock in use whose name matches a
// Redis glob pattern; the empty pattern matches all. It scans every primary, and
// skips keys that are not this library's locks. An error ends the sequence.
// If it cannot be sure to reach every primary, that is an error.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		if err := c.readAll(ctx, pattern, func(r scan.Lock) bool { return yield(stateOf(ctx, r), nil) }); err != nil {
			yield(State{}, fmt.Errorf("interlock: list %q: %w", pattern, err))
		}
	}
}

// readAll reads each lock in use that matches a pattern, until visit returns false.
func (c *Client) readAll(ctx context.Context, pattern string, visit func(scan.Lock) bool) error {
	var primaries []redis.UniversalClient
	if err := c.interruptible(ctx, func(ctx context.Context) (err error) {
		if !c.transport.Known() {
			return errUnknownClient("List")
		}
		primaries, err = c.transport.Primaries(ctx)
		return err
	}); err != nil {
		return err
	}
	reader := c.reader()
	reader.Contended = introspect.WantsContended(ctx)
	return reader.All(ctx, primaries, pattern, visit)
}
