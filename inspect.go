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
	StatusReleased Status = "released" // and kept by its minimum hold, or broken and kept for its stop time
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
	Permits  int64             `json:"permits,omitempty"`  // ModePermits only
	Capacity int64             `json:"capacity,omitempty"` // ModePermits only: the capacity that it asked for
	Fence    int64             `json:"fence,omitempty"`    // holders only
	Since    time.Time         `json:"since,omitzero"`
	Expires  time.Time         `json:"expires"` // unless it is renewed
	Metadata map[string]string `json:"metadata,omitempty"`
}

// String describes the state on one line, with control characters escaped.
func (s State) String() string {
	text := s.describeHolders()
	if len(s.Waiters) > 0 {
		text += fmt.Sprintf("; %d waiting", len(s.Waiters))
	}
	if s.Capacity != nil {
		text += fmt.Sprintf("; capacity set to %d", *s.Capacity)
	}
	return quote(s.Name) + ": " + text
}

func (s State) describeHolders() string {
	if len(s.Holders) == 0 {
		if s.Capacity != nil && *s.Capacity == 0 {
			return "paused"
		}
		return "free"
	}
	const maxShown = 5
	var shown []string
	for _, e := range s.Holders[:min(maxShown, len(s.Holders))] {
		mode := string(e.Mode)
		if e.Mode == ModePermits {
			mode = fmt.Sprintf("%s: %d", mode, e.Permits)
		}
		if e.Status != "" && e.Status != StatusHolding {
			mode = fmt.Sprintf("%s, %s", mode, e.Status)
		}
		shown = append(shown, fmt.Sprintf("%q (%s, fence %d)", e.Owner, mode, e.Fence))
	}
	text := "held by " + strings.Join(shown, ", ")
	if more := len(s.Holders) - len(shown); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

// Inspect returns the live holders and waiters of a lock, and changes nothing.
// A long queue is read a page at a time so as not to block the server; then the
// result is not one instant's, and may miss someone who moved meanwhile.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	r, err := c.read(ctx, name, true)
	if err != nil {
		return State{}, named(name, err)
	}
	return stateOf(r), nil
}

// read returns the holders of a lock, and its waiters if they are wanted.
func (c *Client) read(ctx context.Context, name string, waiters bool) (scan.Lock, error) {
	if err := c.check(ctx, checkName(name)); err != nil {
		return scan.Lock{}, err
	}
	return c.reader().One(ctx, name, waiters)
}

func (c *Client) reader() scan.Reader {
	return scan.Reader{
		Prefix: c.prefix,
		Query:  c.query,
		Run:    c.interruptible,
		IsName: func(name string) bool { return checkName(name) == nil },
	}
}

func stateOf(lock scan.Lock) State {
	state := State{Name: lock.Name, Holders: []Entry{}, Waiters: []Entry{}}
	page := lock.FirstPage
	if page.Status == wire.Foreign {
		state.Holders = append(state.Holders, Entry{
			Status:  StatusHolding,
			Mode:    ModeExclusive,
			Expires: time.UnixMicro(page.NextChange),
		})
	}
	if page.CapacityEnds > 0 {
		capacity := page.Capacity
		state.Capacity = &capacity
		state.CapacityExpires = time.UnixMicro(page.CapacityEnds)
	}
	for _, stored := range lock.Entries {
		entry := entryOf(stored)
		if entry.Status == StatusWaiting {
			state.Waiters = append(state.Waiters, entry)
		} else {
			state.Holders = append(state.Holders, entry)
		}
	}
	slices.SortFunc(state.Holders, func(a, b Entry) int { return cmp.Compare(a.Fence, b.Fence) })
	return state
}

func entryOf(stored wire.Entry) Entry {
	return Entry{
		Owner:    stored.Owner,
		Status:   statusOf(stored),
		Mode:     modes[stored.Mode],
		Permits:  stored.Permits,
		Capacity: stored.Capacity,
		Fence:    stored.Fence,
		Since:    time.UnixMicro(stored.Stamp),
		Expires:  time.UnixMicro(stored.Deadline),
		Metadata: stored.Metadata,
	}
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
	case e.Detached():
		return StatusDetached
	}
	return StatusHolding
}

// List yields, in no order, the state of each lock in use whose name matches a
// Redis glob pattern; the empty pattern matches all. It scans every primary, and
// skips keys that are not this library's locks. An error ends the sequence.
// If it cannot be sure to reach every primary, that is an error.
//
// Its memory does not grow with the number of locks: to drop the names that SCAN repeats, it remembers only the latest 16,000.
// Behind a proxy it sees only what that proxy's SCAN shows.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[State, error] {
	return c.list(ctx, pattern, scan.InUse)
}

// ListContended is [Client.List] for only the locks that have waiters. It scans the same keys, but
// does not read the holders of the other locks, so it costs Redis much less than filtering a List.
// A reader that waits to upgrade is a holder, and does not count as a waiter.
func (c *Client) ListContended(ctx context.Context, pattern string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		for state, err := range c.list(ctx, pattern, scan.Contended) {
			// The scan also finds locks whose waiters have all expired, or where a holder waits to upgrade.
			if err == nil && len(state.Waiters) == 0 {
				continue
			}
			if !yield(state, err) {
				return
			}
		}
	}
}

func (c *Client) list(ctx context.Context, pattern string, filter scan.Filter) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		err := c.readAll(ctx, pattern, filter, func(lock scan.Lock) bool {
			return yield(stateOf(lock), nil)
		})
		if err != nil {
			yield(State{}, fmt.Errorf("interlock: list %q: %w", pattern, err))
		}
	}
}

// readAll reads each lock that matches a pattern and a filter, until visit returns false.
func (c *Client) readAll(ctx context.Context, pattern string, filter scan.Filter, visit func(scan.Lock) bool) error {
	var primaries []redis.UniversalClient
	err := c.interruptible(ctx, func(ctx context.Context) (err error) {
		if !c.transport.Known() {
			return errUnknownClient("List")
		}
		primaries, err = c.transport.Primaries(ctx)
		return err
	})
	if err != nil {
		return err
	}
	reader := c.reader()
	reader.Filter = filter
	return reader.All(ctx, primaries, pattern, visit)
}
