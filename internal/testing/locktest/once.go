package locktest

import (
	"context"

	"github.com/interlock/interlock"
)

// A OnceCall is a Once.Do that runs in the background.
type OnceCall struct {
	*Call
	Output []byte
	Ran    bool
}

// Returning returns a function for Once.Do that succeeds immediately with result.
func Returning(result string) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return []byte(result), nil }
}

// Once starts o.Do in the background.
func (w *World) Once(o *interlock.Once, fn func(context.Context) ([]byte, error)) *OnceCall {
	c := &OnceCall{}
	c.Call = w.Do(func(ctx context.Context) (err error) {
		c.Output, c.Ran, err = o.Do(ctx, fn)
		return err
	})
	return c
}

// EnqueueOnce starts o.Do in the background, and returns when the call is queued. If the call later
// runs its function, that returns result.
func (n *Node) EnqueueOnce(o *interlock.Once, result string) *OnceCall {
	n.w.Helper()
	before, _ := n.Seen(interlock.EventQueued)
	c := n.w.Once(o, Returning(result))
	n.Await(interlock.EventQueued, len(before)+1)
	return c
}

// A Runner is a Once.Do whose function has started, and blocks until the test calls Return.
type Runner struct {
	*OnceCall
	Work context.Context
	end  chan func() ([]byte, error)
}

// Runner starts o.Do in the background, and returns when its function has started.
func (w *World) Runner(o *interlock.Once) *Runner {
	w.Helper()
	r, began := &Runner{end: make(chan func() ([]byte, error), 1)}, make(chan struct{})
	r.OnceCall = w.Once(o, func(work context.Context) ([]byte, error) {
		r.Work = work
		close(began)
		select {
		case end := <-r.end:
			return end()
		case <-w.Context().Done():
			return nil, context.Canceled
		}
	})
	w.Wait(began, "fn to begin")
	return r
}

// Return makes the function return result and err.
func (r *Runner) Return(result string, err error) *OnceCall {
	r.end <- func() ([]byte, error) { return []byte(result), err }
	return r.OnceCall
}

// Made checks that the call ran its fn, and succeeded with that result.
func (c *OnceCall) Made(result string) {
	c.w.Helper()
	c.check(result, true)
}

// Got checks that the call got that result without running its fn.
func (c *OnceCall) Got(result string) {
	c.w.Helper()
	c.check(result, false)
}

func (c *OnceCall) check(result string, ran bool) {
	c.w.Helper()
	c.w.OK(c.Result())
	c.w.Assert(string(c.Output) == result && c.Ran == ran, "got %.50q and ran = %v, want %.50q and %v", c.Output, c.Ran, result, ran)
}
