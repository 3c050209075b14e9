// Package scan reads locks from Redis: one lock a page at a time, or all locks whose names match a pattern.
package scan

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// pageSize limits how long one read blocks the server.
	pageSize  = 128
	scanCount = 1000
	// SCAN repeats a key only when the server's table shrinks, and then soon. So All need not remember every name.
	recentNames = 16 * scanCount
)

// A Reader reads the locks under one prefix.
type Reader struct {
	Prefix string
	// Query runs calls at once, and returns a result for each.
	Query func(context.Context, ...wire.Call) []*wire.Result
	// Run calls a function that uses go-redis, and returns early when ctx ends.
	Run    func(context.Context, func(context.Context) error) error
	IsName func(string) bool
	Filter Filter
}

// A Filter says which locks a Reader reads.
type Filter uint8

const (
	// InUse is every lock that has an entry or a set capacity.
	InUse Filter = iota
	// Contended leaves out the locks for which nobody waits.
	Contended
)

// A Lock is a lock as Redis has it, including what users are not shown.
type Lock struct {
	Name    string
	Entries []wire.Entry // holders first
	// FirstPage has the capacity, or says that the key holds another library's lock.
	FirstPage *wire.Result
}

func (r Reader) page(name, cursor string) wire.Call {
	return wire.Call{
		Key:      r.Prefix + name,
		Op:       &wire.Page{Cursor: cursor, Size: pageSize, Contended: r.Filter == Contended},
		Priority: wire.PriorityAcquire,
	}
}

// One returns the holders of a lock, and its waiters if they are wanted.
func (r Reader) One(ctx context.Context, name string, waiters bool) (Lock, error) {
	first := r.Query(ctx, r.page(name, wire.FirstCursor))[0]
	return r.readRest(ctx, name, first, waiters)
}

// readRest reads a lock whose first page has been read.
func (r Reader) readRest(ctx context.Context, name string, page *wire.Result, waiters bool) (Lock, error) {
	lock := Lock{Name: name, FirstPage: page}
	seen := map[string]bool{} // A holder that renews between two pages is on both.
	for {
		switch {
		case page.Err != nil:
			return lock, page.Err
		case page.Status == wire.Foreign:
			return Lock{Name: name, FirstPage: page}, nil
		case page.Status != wire.Paged:
			return lock, lockerr.WrongKey(r.Prefix+name, page.Text)
		}
		entries, cursor, err := page.Entries()
		if err != nil {
			return lock, lockerr.WrongKey(r.Prefix+name, err.Error())
		}
		for _, e := range entries {
			if e.State == wire.StateWaiting && !waiters {
				return lock, nil
			}
			if !seen[e.Token] {
				seen[e.Token] = true
				lock.Entries = append(lock.Entries, e)
			}
		}
		if cursor == "" {
			return lock, nil
		}
		next := r.page(name, cursor)
		next.ReplySize = len(page.Text)
		page = r.Query(ctx, next)[0]
	}
}

// Each reads the first pages of many locks together, and visits those that are in use, until visit returns false.
func (r Reader) Each(ctx context.Context, names []string, visit func(Lock) bool) (more bool, err error) {
	calls := make([]wire.Call, len(names))
	for i, name := range names {
		calls[i] = r.page(name, wire.FirstCursor)
	}
	for i, page := range r.Query(ctx, calls...) {
		lock, err := r.readRest(ctx, names[i], page, true)
		if errors.Is(err, lockerr.ErrWrongKey) {
			continue // Other data may share the prefix.
		}
		if err != nil {
			return false, err
		}
		inUse := len(lock.Entries) > 0 || page.CapacityEnds != 0
		if inUse && !visit(lock) {
			return false, nil
		}
	}
	return true, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// All is Each for the names on the primaries that match a glob pattern.
func (r Reader) All(ctx context.Context, primaries []redis.UniversalClient, pattern string, visit func(Lock) bool) error {
	match := globEscaper.Replace(r.Prefix) + cmp.Or(pattern, "*")
	var seen recentSet
	for _, primary := range primaries {
		var cursor uint64
		for {
			var keys []string
			err := r.Run(ctx, func(ctx context.Context) (err error) {
				keys, cursor, err = primary.Scan(ctx, cursor, match, scanCount).Result()
				return err
			})
			if err != nil {
				return err
			}
			var names []string
			for _, key := range keys {
				name := strings.TrimPrefix(key, r.Prefix)
				if r.IsName(name) && seen.add(name) {
					names = append(names, name)
				}
			}
			if more, err := r.Each(ctx, names, visit); !more {
				return err
			}
			if cursor == 0 {
				break
			}
		}
	}
	return nil
}

// A recentSet remembers at least the latest recentNames names, and at most twice as many.
type recentSet struct{ newer, older map[string]bool }

// add reports whether the name is new.
func (s *recentSet) add(name string) bool {
	if s.newer[name] || s.older[name] {
		return false
	}
	if s.newer == nil || len(s.newer) >= recentNames {
		s.older = s.newer
		s.newer = map[string]bool{}
	}
	s.newer[name] = true
	return true
}
