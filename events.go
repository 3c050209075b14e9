package interlock

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// EventKind is what happened in an [Event].
type EventKind string

// Each EventAcquired is followed by one EventReleased or EventLost. An upgrade or
// downgrade is a release in one mode and an acquisition in the other; so are
// Detach and Resume. Nested leases that share a hold count as one.
const (
	EventQueued   EventKind = "queued"
	EventAcquired EventKind = "acquired"
	EventFailed   EventKind = "failed"
	EventExtended EventKind = "extended" // by renewal or by Extend
	EventLost     EventKind = "lost"
	EventReleased EventKind = "released"
)

// An Event is a step in the life of a lock, for [WithObserver].
type Event struct {
	Kind     EventKind
	Name     string
	Mode     Mode
	Fence    int64         // once acquired
	Position int           // EventQueued: 1 is next
	Waited   time.Duration // EventQueued, EventAcquired, EventFailed
	Held     time.Duration // EventExtended, EventLost, EventReleased
	Err      error         // EventFailed, EventLost; EventReleased if Redis could not be told
	Time     time.Time     // when it happened; delivery is a little later
}

// maxBacklog bounds the memory that a stuck observer can cost.
const maxBacklog = 1 << 16

// A reporter tells the logger and the observers what happens, and never waits for them.
type reporter struct {
	logger    *slog.Logger
	logs      courier
	observers []*observer
	pending   tally
}

type observer struct {
	observe func(context.Context, Event)
	courier
}

func (r *reporter) init(logger *slog.Logger, observers []func(context.Context, Event)) {
	r.logger = logger
	for _, observe := range observers {
		r.observers = append(r.observers, &observer{observe: observe})
	}
}

func (r *reporter) active() bool { return r.logger != nil || len(r.observers) > 0 }

func (r *reporter) report(ctx context.Context, e Event) {
	if r.active() {
		r.broadcast(context.WithoutCancel(ctx), e)
	}
}

func (r *reporter) broadcast(ctx context.Context, e Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if r.logger != nil {
		r.logs.post(&r.pending, func() { r.log(ctx, e) })
	}
	for _, o := range r.observers {
		overflowed := o.post(&r.pending, func() {
			defer r.warnOfPanic(e.Name)
			o.observe(ctx, e)
		})
		if overflowed {
			r.warn("an observer is too slow, and is missing events", e.Name, nil)
		}
	}
}

func (r *reporter) warnOfPanic(name string) {
	if value := recover(); value != nil {
		r.warn("an observer panicked", name, fmt.Errorf("%v", value))
	}
}

func (r *reporter) log(ctx context.Context, e Event) {
	level := slog.LevelDebug
	if e.Kind == EventLost || e.Kind == EventReleased && e.Err != nil {
		level = slog.LevelWarn
	}
	if !r.logger.Enabled(ctx, level) {
		return
	}
	attrs := append(subject(e.Name, e.Err), slog.String("mode", string(e.Mode)))
	switch e.Kind {
	case EventQueued:
		attrs = append(attrs, slog.Int("position", e.Position))
	case EventFailed:
		attrs = append(attrs, slog.Duration("waited", e.Waited))
	case EventAcquired:
		attrs = append(attrs, slog.Int64("fence", e.Fence), slog.Duration("waited", e.Waited))
	default:
		attrs = append(attrs, slog.Int64("fence", e.Fence), slog.Duration("held", e.Held))
	}
	r.logger.LogAttrs(ctx, level, "interlock: "+string(e.Kind), attrs...)
}

// warn logs degraded operation. name and err may be empty.
func (r *reporter) warn(message, name string, err error) {
	if r.logger != nil {
		r.logs.post(&r.pending, func() {
			r.logger.LogAttrs(context.Background(), slog.LevelWarn, "interlock: "+message, subject(name, err)...)
		})
	}
}

func subject(name string, err error) (attrs []slog.Attr) {
	if name != "" {
		attrs = append(attrs, slog.String("lock", name))
	}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	return attrs
}

// A courier runs other people's code in order, on a goroutine that lives while there is some.
type courier struct {
	mu            sync.Mutex
	backlog       []func()
	running, full bool
}

// post reports whether job is the first to be dropped since the courier last caught up.
func (c *courier) post(pending *tally, job func()) (overflowed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.backlog) >= maxBacklog {
		overflowed, c.full = !c.full, true
		return overflowed
	}
	c.backlog = append(c.backlog, job)
	if !c.running {
		c.running = true
		pending.add()
		go c.run(pending)
	}
	return false
}

func (c *courier) run(pending *tally) {
	finished := false
	defer func() {
		_ = recover() // A logger's panic has nowhere to be logged.
		if finished {
			pending.done()
		} else {
			go c.run(pending)
		}
	}()
	for job := c.next(); job != nil; job = c.next() {
		job()
	}
	finished = true
}

func (c *courier) next() (job func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.backlog) == 0 {
		c.backlog, c.running, c.full = nil, false, false
		return nil
	}
	job, c.backlog[0] = c.backlog[0], nil
	c.backlog = c.backlog[1:]
	return job
}
