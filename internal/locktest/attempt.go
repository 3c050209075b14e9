package locktest

import (
	"context"
	"sync"
	"testing/synctest"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

// An Attempt is a call that runs in the background.
type Attempt struct {
	w      *World
	Cancel context.CancelFunc
	Done   chan struct{}
	Lease  *interlock.Lease
	Err    error
}

// Begin starts a call in the background.
func (w *World) Begin(call func(context.Context) (*interlock.Lease, error)) *Attempt {
	ctx, cancel := context.WithCancel(background)
	a := &Attempt{w: w, Cancel: cancel, Done: make(chan struct{})}
	go func() {
		defer close(a.Done)
		a.Lease, a.Err = call(ctx)
	}()
	w.Cleanup(cancel)
	return a
}

// Do is Begin for a call that returns only an error.
func (w *World) Do(call func(context.Context) error) *Attempt {
	return w.Begin(func(ctx context.Context) (*interlock.Lease, error) { return nil, call(ctx) })
}

// Enqueue returns once a Lock on the node has joined a queue.
func (n *Node) Enqueue(l interlock.Locker) *Attempt {
	n.w.Helper()
	return n.EnqueueCall(l.Lock)
}

// EnqueueCall is Enqueue for any call.
func (n *Node) EnqueueCall(call func(context.Context) (*interlock.Lease, error)) *Attempt {
	n.w.Helper()
	before, _ := n.Seen(interlock.EventQueued)
	a := n.w.Begin(call)
	n.Await(interlock.EventQueued, len(before)+1)
	return a
}

// Result waits for the call to return.
func (a *Attempt) Result() error {
	a.w.Helper()
	a.w.Wait(a.Done, "a call to return")
	return a.Err
}

// Granted waits for the call to succeed.
func (a *Attempt) Granted() *interlock.Lease {
	a.w.Helper()
	a.w.OK(a.Result())
	return a.Lease
}

// StillWaiting fails if the call has returned.
func (a *Attempt) StillWaiting() {
	a.w.Helper()
	if a.w.Mem != nil {
		synctest.Wait()
	}
	select {
	case <-a.Done:
		a.w.Fatalf("the call should be waiting, and returned %v", a.Err)
	default:
	}
}

// Together runs n functions at once, and fails on the first error.
func (w *World) Together(n int, fn func(i int) error) {
	w.Helper()
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = fn(i) })
	}
	wg.Wait()
	for _, err := range errs {
		w.OK(err)
	}
}

// Running returns once a WithLock's fn has begun. It goes on until finish is called.
func (w *World) Running(l interlock.Locker) (work context.Context, finish func() error) {
	w.Helper()
	began, stop := make(chan struct{}), make(chan struct{})
	call := w.Do(func(ctx context.Context) error {
		return l.WithLock(ctx, func(inner context.Context) error {
			work = inner
			close(began)
			select {
			case <-stop:
			case <-ctx.Done():
			}
			return nil
		})
	})
	w.Wait(began, "fn to begin")
	return work, func() error {
		close(stop)
		return call.Result()
	}
}

// Upgrading returns once Redis has the upgrade, which keeps new readers out.
func (n *Node) Upgrading(lease *interlock.Lease) *Attempt {
	n.w.Helper()
	reply := n.Proxy.Trap(Renew, redistest.StallRequest)
	reply.Release()
	a := n.w.Do(func(ctx context.Context) error { return n.RWMutex(lease.Name()).Upgrade(ctx, lease) })
	n.w.Wait(reply.Answered, "the upgrade to reach Redis")
	return a
}

// EnqueuePermits is Enqueue for several permits.
func (n *Node) EnqueuePermits(s *interlock.Semaphore, permits int64) *Attempt {
	n.w.Helper()
	return n.EnqueueCall(func(ctx context.Context) (*interlock.Lease, error) { return s.Acquire(ctx, permits) })
}
