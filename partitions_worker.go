package interlock

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/scan"
	"github.com/interlock/interlock/internal/transport"
)

// rebalanceInterval is how often a worker looks for changes. A move takes up to two of these: one for
// the new owner of a partition to queue for it, and one for the old owner to see that.
const rebalanceInterval = 500 * time.Millisecond

var errPartitionMoves = errors.New("interlock: the partition goes to another worker")

// A worker is one call of Run.
type worker struct {
	partitions *Partitions
	work       func(context.Context, int) error

	// These belong to the goroutine of Run.
	membership *membership
	terms      map[int]*term // by partition

	running   sync.WaitGroup // the terms
	termEnded chan struct{}
	cancel    context.CancelCauseFunc

	// mu guards the outcome of Run while there are terms.
	mu       sync.Mutex
	stopped  bool // by something other than the caller's context
	result   error
	panicked *panicError
}

// A term is a goroutine that waits for one partition, and then calls work once.
type term struct {
	cancel context.CancelCauseFunc
	ctx    context.Context
	owns   atomic.Bool
	ended  atomic.Bool
}

// stop makes Run return err, unless it is stopping already. ctx is the worker's, or descends from it.
func (w *worker) stop(ctx context.Context, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() == nil && !w.stopped {
		w.stopped = true
		w.result = err
		w.cancel(err)
	}
}

func (w *worker) run(ctx context.Context) {
	ticker := time.NewTicker(rebalanceInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		if err := w.membership.refresh(ctx); isPermanent(err) {
			w.stop(ctx, err)
			break
		}
		w.startTerms(ctx)
		w.giveUpSurplus(ctx)
		w.awaitNextRound(ctx, ticker.C)
	}
	// The worker leaves first, so that the next owners queue while its work stops.
	w.membership.leave()
	w.running.Wait()
}

// awaitNextRound waits for the tick, or for the end of the worker's membership. Meanwhile it replaces the terms that end.
func (w *worker) awaitNextRound(ctx context.Context, tick <-chan time.Time) {
	for {
		select {
		case <-w.termEnded:
			w.startTerms(ctx)
		case <-tick:
			return
		case <-w.membership.ended():
			return
		case <-ctx.Done():
			return
		}
	}
}

// startTerms starts a term for each partition that the worker should own, unless an earlier term is still running.
func (w *worker) startTerms(ctx context.Context) {
	for partition, t := range w.terms {
		if t.ended.Load() {
			delete(w.terms, partition)
		}
	}
	for partition := range w.membership.assigned {
		if w.terms[partition] != nil || ctx.Err() != nil {
			continue
		}
		t := &term{}
		t.ctx, t.cancel = context.WithCancelCause(ctx)
		w.terms[partition] = t
		w.running.Go(func() {
			defer notify(w.termEnded)
			defer t.ended.Store(true)
			defer t.cancel(nil)
			w.runTerm(t, partition)
		})
	}
}

// giveUpSurplus ends the terms of the partitions that the worker should not own. It keeps working
// on such a partition until another worker waits for it, because that worker may not know of the change yet.
func (w *worker) giveUpSurplus(ctx context.Context) {
	var names []string
	owned := map[string]*term{}
	for partition, t := range w.terms {
		if w.membership.assigned[partition] || t.ctx.Err() != nil {
			continue
		}
		if !t.owns.Load() {
			t.cancel(errPartitionMoves)
			continue
		}
		name := w.partitions.nameOf(partition)
		names = append(names, name)
		owned[name] = t
	}
	if len(names) == 0 {
		return
	}
	reader := w.partitions.lock.client.reader()
	reader.Filter = scan.Contended
	// After an error, the next round asks again.
	_, _ = reader.Each(ctx, names, func(lock scan.Lock) bool {
		if len(stateOf(lock).Waiters) > 0 {
			owned[lock.Name].cancel(errPartitionMoves)
		}
		return true
	})
}

func (w *worker) runTerm(t *term, partition int) {
	lease, err := enterWithLock(w.partitions.lockOf(partition).Lock(t.ctx))
	if isPermanent(err) {
		w.stop(t.ctx, err)
		return
	}
	if err != nil {
		sleep(t.ctx, transport.Jitter(rebalanceInterval))
		return
	}
	t.owns.Store(true)
	// After a loss the next term takes the lock again, and a release that fails is retried. So the error makes no difference.
	_ = lease.run(t.ctx, func(ctx context.Context) error {
		if ctx.Err() == nil {
			w.callWork(ctx, t, partition)
		}
		return nil
	})
}

// callWork stops the worker, unless work has returned because it was told to.
func (w *worker) callWork(ctx context.Context, t *term, partition int) {
	lease := FromContext(ctx)
	result := named(lease.name, errGoexit) // unless work returns or panics
	defer func() {
		if value := recover(); value != nil {
			w.onPanic(newPanicError(value))
			return
		}
		// ctx does not tell: it may not show an expiry yet, and it also ends if work unlocks the lease.
		lost := errors.Is(lease.Err(), ErrLeaseLost)
		closing := errors.Is(lease.stopCause(), ErrClosed)
		if !lost && !closing {
			w.stop(t.ctx, result)
		}
	}()
	result = w.work(ctx, partition)
}

func (w *worker) onPanic(p *panicError) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.panicked == nil {
		w.panicked = p
	}
	w.cancel(nil)
}
