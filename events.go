package interlock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
)

// EventKind is what happened in an [Event].
type EventKind string

// Each EventAcquired is followed by one EventReleased or EventLost. An upgrade or
// downgrade is a release in one mode and an acquisition in the other; so are
// Detach and Resume. Nested leases that share a hold count as one.
//
// A call ends with one EventAcquired, EventFailed or EventSkipped. Before that it may have
// an EventQueued. Unless it waits in a turn or a Once, it has another each time that it takes its rank again.
const (
	EventQueued   EventKind = "queued"
	EventAcquired EventKind = "acquired"
	EventFailed   EventKind = "failed"
	EventExtended EventKind = "extended" // by renewal or by Extend
	EventLost     EventKind = "lost"
	EventReleased EventKind = "released"
	EventSkipped  EventKind = "skipped" // a caller of a Once got its result, and ran nothing
)

// An Event is a step in the life of a lock, for [WithObserver].
type Event struct {
	Kind     EventKind
	Name     string
	Mode     Mode
	Fence    int64         // once acquired
	Position int           // EventQueued: 1 is next
	Queued   bool          // the call has had an earlier EventQueued; set on that kind and on the call's last event
	Waited   time.Duration // EventQueued, EventAcquired, EventFailed, EventSkipped
	Held     time.Duration // EventExtended, EventLost, EventReleased
	Err      error         // EventFailed, EventLost; EventReleased if Redis could not be told, or with ErrRunFailed if a Once's run failed
	Time     time.Time     // when it happened; delivery is a little later
}

// maxBacklog bounds the memory that a stuck observer can cost.
const maxBacklog = 1 << 16

// A reporter tells the logger and the observers what happens, and never waits for them.
type reporter struct {
	logger    *slog.Logger
	observers []func(context.Context, Event)
	logs      jobQueue
	queues    []jobQueue // one for each observer
}

func (r *reporter) active() bool { return r.logger != nil || len(r.observers) > 0 }

func (r *reporter) report(ctx context.Context, e Event) {
	if r.active() {
		e.Time = cmp.Or(e.Time, time.Now())
		r.deliver(context.WithoutCancel(ctx), e)
	}
}

// deliver is a function of its own so that an event is copied to the heap only if somebody wants it.
func (r *reporter) deliver(ctx context.Context, e Event) {
	if r.logger != nil {
		r.logs.post(func() { r.log(ctx, e) })
	}
	for i, observe := range r.observers {
		overflowed := r.queues[i].post(func() {
			defer func() {
				if value := recover(); value != nil {
					r.logPanic("an observer panicked", e.Name, newPanicError(value))
				}
			}()
			observe(ctx, e)
		})
		if overflowed {
			r.warn("an observer is too slow, and is missing events", e.Name, nil)
		}
	}
}

// flush waits until what has been reported is delivered, or ctx ends.
func (r *reporter) flush(ctx context.Context) {
	for i := range r.queues {
		r.queues[i].flush(ctx)
	}
	r.logs.flush(ctx)
}

func (r *reporter) log(ctx context.Context, e Event) {
	level := slog.LevelDebug
	failedRelease := e.Kind == EventReleased && e.Err != nil
	if e.Kind == EventLost || failedRelease {
		level = slog.LevelWarn
	}
	if !r.logger.Enabled(ctx, level) {
		return
	}
	attrs := append(subject(e.Name, e.Err), slog.String("mode", string(e.Mode)))
	switch e.Kind {
	case EventQueued:
		attrs = append(attrs, slog.Int("position", e.Position))
	case EventFailed, EventSkipped:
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
		r.logs.post(func() {
			r.logger.LogAttrs(context.Background(), slog.LevelWarn, "interlock: "+message, subject(name, err)...)
		})
	}
}

// logPanic logs a panic of the user's code at once, since the process may be about to end. It does so even without a logger.
func (r *reporter) logPanic(message, name string, p *panicError) {
	cmp.Or(r.logger, slog.Default()).LogAttrs(context.Background(), slog.LevelError, "interlock: "+message, subject(name, p)...)
}

// outages returns what logs the outages of servers, or nil without a logger.
func (r *reporter) outages(target *transport.Target) *transport.Outages {
	if r.logger == nil {
		return nil
	}
	log := func(level slog.Level, message string, node *redis.Client, attr slog.Attr) {
		r.logs.post(func() {
			r.logger.LogAttrs(context.Background(), level, message, slog.String("server", target.FindAddr(node)), attr)
		})
	}
	return &transport.Outages{
		Began: func(node *redis.Client, cause error) {
			log(slog.LevelWarn, "interlock: Redis is not answering", node, slog.Any("error", cause))
		},
		Ended: func(node *redis.Client, length time.Duration) {
			log(slog.LevelInfo, "interlock: Redis is answering again", node, slog.Duration("after", length))
		},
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

// A jobQueue runs the user's code in order, on a goroutine that exists only while there are jobs.
type jobQueue struct {
	mu   sync.Mutex
	jobs []func()
	full bool
	idle chan struct{} // nil while no goroutine runs
}

// post reports whether job is the first to be dropped since the queue was last empty.
func (m *jobQueue) post(job func()) (overflowed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.jobs) >= maxBacklog {
		overflowed = !m.full
		m.full = true
		return overflowed
	}
	m.jobs = append(m.jobs, job)
	if m.idle == nil {
		m.idle = make(chan struct{})
		go m.run()
	}
	return false
}

func (m *jobQueue) run() {
	finished := false
	defer func() {
		if value := recover(); value != nil { // It is the logger's, so the logger cannot be told.
			fmt.Fprintf(os.Stderr, "interlock: the logger panicked: %v\n", newPanicError(value))
		}
		if !finished {
			go m.run() // A job panicked or called runtime.Goexit.
		}
	}()
	for job := m.next(); job != nil; job = m.next() {
		job()
	}
	finished = true
}

func (m *jobQueue) next() (job func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.jobs) == 0 {
		close(m.idle)
		m.jobs = nil
		m.idle = nil
		m.full = false
		return nil
	}
	job = m.jobs[0]
	m.jobs[0] = nil
	m.jobs = m.jobs[1:]
	return job
}

func (m *jobQueue) flush(ctx context.Context) {
	m.mu.Lock()
	idle := m.idle
	m.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
