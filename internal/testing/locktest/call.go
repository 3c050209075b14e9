package locktest

import (
	"context"
	"sync"
	"testing/synctest"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A Call is a call to the library that runs in a goroutine of its own. Read Lease and Err only after Done is closed.
type Call struct {
	w      *World
	Cancel context.CancelFunc
	Done   chan struct{}
	Lease  *interlock.Lease
	Err    error
}

// Begin starts a call in the background.
func (w *World) Begin(call func(context.Context) (*interlock.Lease, error)) *Call {
	ctx, cancel := context.WithCancel(background)
	c := &Call{w: w, Cancel: cancel, Done: make(chan struct{})}
	go func() {
		defer close(c.Done)
		c.Lease, c.Err = call(ctx)
	}()
	w.Cleanup(cancel)
	return c
}

// Do is Begin for a call that returns only an error.
func (w *World) Do(call func(context.Context) error) *Call {
	return w.Begin(func(ctx context.Context) (*interlock.Lease, error) { return nil, call(ctx) })
}

// Enqueue starts l.Lock in the background, and returns when the call has joined the lock's queue. l
// must be a lock of this node.
func (n *Node) Enqueue(l interlock.Locker) *Call {
	n.w.Helper()
	return n.EnqueueCall(l.Lock)
}

// EnqueueCall is Enqueue for any call.
func (n *Node) EnqueueCall(call func(context.Context) (*interlock.Lease, error)) *Call {
	n.w.Helper()
	before, _ := n.Seen(interlock.EventQueued)
	c := n.w.Begin(call)
	n.Await(interlock.EventQueued, len(before)+1)
	return c
}

// Result waits for the call to return.
func (c *Call) Result() error {
	c.w.Helper()
	c.w.Wait(c.Done, "a call to return")
	return c.Err
}

// Granted waits for the call to succeed, and returns its lease.
func (c *Call) Granted() *interlock.Lease {
	c.w.Helper()
	c.w.OK(c.Result())
	return c.Lease
}

// StillWaiting fails the test if the call has returned.
func (c *Call) StillWaiting() {
	c.w.Helper()
	if c.w.Mem != nil {
		synctest.Wait()
	}
	select {
	case <-c.Done:
		c.w.Fatalf("the call should be waiting, and returned %v", c.Err)
	default:
	}
}

// Together runs fn(0) to fn(n-1) concurrently and waits for them. It fails the test if any returns an error.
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

// Running starts l.WithLock in the background, and returns when its function has started. work is that
// function's context. finish makes the function return, and returns the error of WithLock.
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

// Upgrading starts to upgrade a read lease in the background. It returns when Redis has answered the
// request, so new readers already have to wait.
func (n *Node) Upgrading(lease *interlock.Lease) *Call {
	n.w.Helper()
	reply := n.Proxy.Trap(Renew, redistest.StallRequest)
	reply.Release() // The trap is only needed to see the reply, so it must not delay the request.
	c := n.w.Do(func(ctx context.Context) error { return n.RWMutex(lease.Name()).Upgrade(ctx, lease) })
	n.w.Wait(reply.Answered, "the upgrade to reach Redis")
	return c
}

// EnqueuePermits is Enqueue for several permits.
func (n *Node) EnqueuePermits(s *interlock.Semaphore, permits int64) *Call {
	n.w.Helper()
	return n.EnqueueCall(func(ctx context.Context) (*interlock.Lease, error) { return s.Acquire(ctx, permits) })
}
