package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/hold"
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
	return r.state(), nil
}

// pageSize bounds how long one read blocks the server.
const pageSize = 128

// A reading is a lock as Redis has it, with what users are not shown.
type reading struct {
	name    string
	entries []wire.Entry // holders first
	first   *wire.Result // the first page
}

// read returns the holders of a lock, and its waiters if they are wanted.
func (c *Client) read(ctx context.Context, name string, waiters bool) (reading, error) {
	if err := c.check(ctx, checkName(name)); err != nil {
		return reading{}, err
	}
	return c.readOn(ctx, name, c.query(ctx, c.page(name, wire.FirstCursor))[0], waiters)
}

func (c *Client) page(name, cursor string) wire.Call {
	return wire.Call{Key: c.prefix + name, Op: &wire.Page{Cursor: cursor, Size: pageSize}}
}

// readOn completes a reading from its first page.
func (c *Client) readOn(ctx context.Context, name string, page *wire.Result, waiters bool) (reading, error) {
	r := reading{name: name, first: page}
	seen := map[string]bool{} // A holder that renews between two pages is on both.
	for {
		switch {
		case page.Err != nil:
			return r, page.Err
		case page.Status == wire.Foreign:
			return reading{name: name, first: page}, nil
		case page.Status != wire.Paged:
			return r, hold.WrongKey(c.prefix+name, page.Text)
		}
		entries, cursor, err := page.Entries()
		if err != nil {
			return r, hold.WrongKey(c.prefix+name, err.Error())
		}
		for _, e := range entries {
			if e.State == wire.StateWaiting && !waiters {
				return r, nil
			}
			if !seen[e.Token] {
				r.entries, seen[e.Token] = append(r.entries, e), true
			}
		}
		if cursor == "" {
			return r, nil
		}
		page = c.query(ctx, c.page(name, cursor))[0]
	}
}

func (r reading) state() State {
	s := State{Name: r.name, Holders: []Entry{}, Waiters: []Entry{}}
	if r.first.Status == wire.Foreign {
		s.Holders = append(s.Holders, Entry{Status: StatusHolding, Mode: ModeExclusive, Expires: time.UnixMicro(r.first.NextChange)})
	}
	if capacity := r.first.Capacity; r.first.CapacityEnds > 0 {
		s.Capacity, s.CapacityExpires = &capacity, time.UnixMicro(r.first.CapacityEnds)
	}
	for _, stored := range r.entries {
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
// passes over keys that are not this library's locks. An error ends the sequence.
// If it cannot be sure to reach every primary, that is an error.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		if err := c.readAll(ctx, pattern, func(r reading) bool { return yield(r.state(), nil) }); err != nil {
			yield(State{}, fmt.Errorf("interlock: list %q: %w", pattern, err))
		}
	}
}

const (
	scanCount = 1000
	// SCAN repeats a key when the server's table shrinks, and then soon. So List need not remember every name.
	recentNames = 16 * scanCount
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// readAll reads each lock in use that matches a pattern, until visit returns false.
func (c *Client) readAll(ctx context.Context, pattern string, visit func(reading) bool) error {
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
	match := globEscaper.Replace(c.prefix) + cmp.Or(pattern, "*")
	recent, earlier := map[string]bool{}, map[string]bool{}
	for _, primary := range primaries {
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var keys, names []string
			var next uint64
			if err := c.interruptible(ctx, func(ctx context.Context) (err error) {
				keys, next, err = primary.Scan(ctx, cursor, match, scanCount).Result()
				return err
			}); err != nil {
				return err
			}
			if cursor = next; len(recent) > recentNames {
				recent, earlier = map[string]bool{}, recent
			}
			for _, key := range keys {
				if name := strings.TrimPrefix(key, c.prefix); !recent[name] && !earlier[name] && checkName(name) == nil {
					names, recent[name] = append(names, name), true
				}
			}
			if goOn, err := c.readEach(ctx, names, visit); !goOn {
				return err
			}
		}
	}
	return nil
}

// readEach reads the first pages of many locks together, and visits those in use.
func (c *Client) readEach(ctx context.Context, names []string, visit func(reading) bool) (goOn bool, err error) {
	calls := make([]wire.Call, len(names))
	for i, name := range names {
		calls[i] = c.page(name, wire.FirstCursor)
	}
	for i, page := range c.query(ctx, calls...) {
		switch r, err := c.readOn(ctx, names[i], page, true); {
		case errors.Is(err, ErrWrongKey), err == nil && len(r.entries) == 0 && r.first.CapacityEnds == 0:
		case err != nil || !visit(r):
			return false, err
		}
	}
	return true, nil
}

// interruptible runs a go-redis call that the caller can walk away from. After an
// error, fn may still be running.
func (c *Client) interruptible(ctx context.Context, fn func(context.Context) error) error {
	if err := c.check(ctx, nil); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- fn(context.WithoutCancel(ctx)) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.running.Done():
		return ErrClosed
	}
}
