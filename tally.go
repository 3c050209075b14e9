package interlock

import (
	"context"
	"sync"
)

// A tally counts unfinished work. Unlike a sync.WaitGroup it can be waited for
// with a context, and added to meanwhile.
type tally struct {
	mu   sync.Mutex
	n    int
	zero chan struct{} // made by the first to wait
}

func (t *tally) add() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.n++
}

func (t *tally) done() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.n--; t.n == 0 && t.zero != nil {
		close(t.zero)
		t.zero = nil
	}
}

// wait reports whether the count reached zero before ctx ended.
func (t *tally) wait(ctx context.Context) bool {
	t.mu.Lock()
	if t.n == 0 {
		t.mu.Unlock()
		return true
	}
	if t.zero == nil {
		t.zero = make(chan struct{})
	}
	zero := t.zero
	t.mu.Unlock()
	select {
	case <-zero:
		return true
	case <-ctx.Done():
		return false
	}
}

// A registry is a map that gives its memory back when a crowd has left it.
type registry[V hold | heartbeat | exchange] struct {
	items map[string]*V
	peak  int
}

func (r *registry[V]) put(key string, item *V) {
	if r.items == nil {
		r.items = map[string]*V{}
	}
	r.items[key] = item
	r.peak = max(r.peak, len(r.items))
}

// remove reports whether the key was there.
func (r *registry[V]) remove(key string) bool {
	_, found := r.items[key]
	delete(r.items, key)
	if len(r.items) == 0 && r.peak > 256 {
		*r = registry[V]{}
	}
	return found
}
