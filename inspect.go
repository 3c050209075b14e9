package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
)

// State is who holds a lock and who waits for it.
type State struct {
	Name    string  `json:"name"`
	Holders []Entry `json:"holders"` // in order of their fences
	Waiters []Entry `json:"waiters"` // in order of service
}

// An Entry is one holder or waiter. Its times are from the server's clock.
// Another library's lock shows as an exclusive holder with only Expires set.
type Entry struct {
	Owner    string            `json:"owner"`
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
	return quote(s.Name) + ": " + text
}

// Inspect returns the live holders and waiters of a lock, and changes nothing.
// A long queue is read a page at a time so as not to block the server; then the
// result is not one instant's, and may miss someone who moved meanwhile.
func (c *Client) Inspect(ctx context.Context, name string) (State, error) {
	entries, err := c.readEntries(ctx, name, true)
	if err != nil {
		return State{}, named(name, err)
	}
	s := State{Name: name, Holders: []Entry{}, Waiters: []Entry{}}
	for _, e := range entries {
		if e.waiting {
			s.Waiters = append(s.Waiters, e.Entry)
		} else {
			s.Holders = append(s.Holders, e.Entry)
		}
	}
	slices.SortFunc(s.Holders, func(a, b Entry) int { return cmp.Compare(a.Fence, b.Fence) })
	return s, nil
}

// A storedEntry is an Entry with what users are not shown.
type storedEntry struct {
	Entry
	token   string // empty for another library's lock
	waiting bool
}

// readEntries returns the holders, and then the waiters if they are wanted.
func (c *Client) readEntries(ctx context.Context, name string, waiters bool) ([]storedEntry, error) {
	if err := cmp.Or(c.invalid, checkName(name), c.usable(), contextError(ctx)); err != nil {
		return nil, err
	}
	var entries []storedEntry
	seen := map[string]bool{} // A holder that renews between two pages is on both.
	for cursor := firstCursor; cursor != ""; {
		r := c.query(ctx, name, pageLine(cursor))
		switch {
		case r.err != nil:
			return nil, r.err
		case r.status == statusForeign:
			return []storedEntry{{Entry: Entry{Mode: ModeExclusive, Expires: time.UnixMicro(r.deadline)}}}, nil
		case r.status != statusPage:
			return nil, r.wrongKeyError(c.prefix + name)
		}
		lines := strings.Split(r.text, "\n")
		cursor = lines[0]
		for _, text := range lines[1:] {
			e, err := parseEntry(text)
			if err != nil || e.waiting && !waiters {
				return entries, err
			}
			if !seen[e.token] {
				entries, seen[e.token] = append(entries, e), true
			}
		}
	}
	return entries, nil
}

// query runs an operation that belongs to no hold.
func (c *Client) query(ctx context.Context, name, line string) reply {
	r := c.call(ctx, c.closing, request{key: c.prefix + name, line: line})
	if errors.Is(r.err, errStopped) {
		r.err = ErrClosed
	}
	return r
}

// parseEntry reads a line of a page: see operations.page in scripts/operations.lua.
func parseEntry(text string) (storedEntry, error) {
	var since, expires, unused int64
	var e storedEntry
	var state, mode string
	e.token, text, _ = strings.Cut(text, " ")
	state, text, _ = strings.Cut(text, " ")
	text, timesOK := cutNumbers(text, &since, &e.Fence, &expires)
	mode, text, _ = strings.Cut(text, " ")
	text, requestOK := cutNumbers(text, &e.Permits, &unused, &unused, &unused)
	_, text, _ = strings.Cut(text, " ") // the client
	owner, text, _ := strings.Cut(text, " ")
	owner, ownerErr := url.QueryUnescape(owner)
	metadata, metadataErr := url.ParseQuery(text)
	if !timesOK || !requestOK || ownerErr != nil || metadataErr != nil {
		return e, because(ErrWrongKey, "one of its entries is unreadable")
	}
	e.Owner, e.Mode, e.waiting = owner, modeOf(mode), state == "w"
	e.Since, e.Expires = time.UnixMicro(since), time.UnixMicro(expires)
	if len(metadata) > 0 {
		e.Metadata = make(map[string]string, len(metadata))
		for key := range metadata {
			e.Metadata[key] = metadata.Get(key)
		}
	}
	return e, nil
}
