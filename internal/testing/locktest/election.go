package locktest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A Candidate is an Election.Run in the background. Once elected, it leads until its term ends or the
// test calls Resign.
type Candidate struct {
	*Call
	terms  chan context.Context
	resign chan error
}

// RunForElection starts e.Run in the background.
func (w *World) RunForElection(e *interlock.Election, value string) *Candidate {
	c := &Candidate{terms: make(chan context.Context, 100), resign: make(chan error, 1)}
	c.Call = w.Do(func(ctx context.Context) error {
		return e.Run(ctx, value, func(term context.Context) error {
			c.terms <- term
			select {
			case err := <-c.resign:
				return err
			case <-term.Done():
				return term.Err()
			}
		})
	})
	return c
}

// EnqueueCandidate is like RunForElection, but returns only when the candidate has joined the queue.
func (n *Node) EnqueueCandidate(e *interlock.Election, value string) *Candidate {
	n.w.Helper()
	before, _ := n.Seen(interlock.EventQueued)
	c := n.w.RunForElection(e, value)
	n.Await(interlock.EventQueued, len(before)+1)
	return c
}

// Elected waits for the candidate's next term, and returns its lease.
func (c *Candidate) Elected() *interlock.Lease {
	c.w.Helper()
	select {
	case term := <-c.terms:
		return interlock.FromContext(term)
	case <-c.Done:
		c.w.Fatalf("Run returned %v", c.Err)
	case <-time.After(redistest.WaitLimit):
		c.w.Fatalf("gave up waiting for a term to begin")
	}
	return nil
}

// Resign makes the leader's function return err, and returns the error of Run.
func (c *Candidate) Resign(err error) error {
	c.w.Helper()
	c.resign <- err
	return c.Result()
}

// An Observer is an Election.Observe in the background. It ends with an error if the terms that it
// receives do not increase.
type Observer struct {
	*Call

	lowerTerms atomic.Bool

	mu      sync.Mutex
	shown   []interlock.Leader
	changed chan struct{}
}

// Observe starts an observer.
func (w *World) Observe(e *interlock.Election) *Observer {
	o := &Observer{changed: make(chan struct{})}
	o.Call = w.Do(func(ctx context.Context) error {
		var term int64
		for leader, err := range e.Observe(ctx) {
			if err != nil {
				return err
			}
			if leader.Term != 0 && leader.Term <= term && !o.lowerTerms.Load() {
				return fmt.Errorf("%+v came after the term %d", leader, term)
			}
			term = max(term, leader.Term)
			o.mu.Lock()
			close(o.changed)
			o.shown, o.changed = append(o.shown, leader), make(chan struct{})
			o.mu.Unlock()
		}
		return nil
	})
	return o
}

// AllowLowerTerms is for a test in which the server's clock steps back.
func (o *Observer) AllowLowerTerms() { o.lowerTerms.Store(true) }

// Shown returns the leaders that Observe has yielded so far.
func (o *Observer) Shown() []interlock.Leader {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.shown
}

// Sees waits until the latest leader that Observe yielded has the given term. Term 0 means that nobody leads.
func (o *Observer) Sees(term int64) interlock.Leader {
	o.w.Helper()
	for timeout := time.After(redistest.WaitLimit); ; {
		o.mu.Lock()
		shown, changed := o.shown, o.changed
		o.mu.Unlock()
		if len(shown) > 0 && shown[len(shown)-1].Term == term {
			return shown[len(shown)-1]
		}
		select {
		case <-changed:
		case <-o.Done:
			o.w.Fatalf("Observe ended with %v", o.Err)
		case <-timeout:
			o.w.Fatalf("gave up waiting for the term %d, after %+v", term, shown)
		}
	}
}
