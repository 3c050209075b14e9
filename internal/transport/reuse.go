package transport

import (
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A batch is about half of the memory that a Lock and an Unlock need, so it is used again if that is safe.
//
// A hook or a wrapper may keep a command after it has returned: to log it later, to send it to a second server,
// or because it gave up waiting while go-redis still writes it. It would then read another call's
// arguments. So only the batches of a plain client without hooks are used again.
var freeBatches = sync.Pool{New: func() any { return new(batch) }}

var freeSharedArgs = sync.Pool{New: func() any { return new(sharedArgs) }}

var freeCalls = sync.Pool{New: func() any { return new(Call) }}

// recycle is called when go-redis has returned, and the callers have had their results.
func (t *Transport) recycle(b *batch) {
	for i := range b.results {
		if r := &b.results[i]; r.isOnly {
			*r.call = Call{}
			freeCalls.Put(r.call)
		}
	}
	clear(b.results) // Also if it is not used again, so that a caller that keeps a result fails with any client.
	if !t.hooks.none() {
		return
	}
	for i := range b.commands {
		if cmd := &b.commands[i]; cmd.shared != nil {
			clear(cmd.calls)
			clear(cmd.shared.values)
			cmd.shared.calls = cmd.calls
			freeSharedArgs.Put(cmd.shared)
		}
	}
	clear(b.commands)
	*b = batch{commands: b.commands[:0], results: b.results[:0]}
	freeBatches.Put(b)
}

// A hookWatch tells whether a client is still without hooks. The zero value never says so.
//
// go-redis has no method for that. It keeps its hooks behind an atomic pointer, which AddHook replaces.
type hookWatch struct {
	current *atomic.Pointer[byte]
	empty   *byte // what current points to while there is no hook
}

func (w hookWatch) none() bool { return w.current != nil && w.current.Load() == w.empty }

// watchHooks returns the zero value if the client has a hook, or if its release of go-redis keeps hooks in another way.
func watchHooks(client *redis.Client) hookWatch {
	state := reflect.ValueOf(client).Elem().FieldByName("state")
	if !state.IsValid() || !strings.HasPrefix(state.Type().String(), "*atomic.Pointer[") || state.IsNil() {
		return hookWatch{}
	}
	w := hookWatch{current: (*atomic.Pointer[byte])(state.UnsafePointer())}
	w.empty = w.current.Load()

	load, _ := state.Type().MethodByName("Load") // Every atomic.Pointer has it.
	stateType := load.Type.Out(0).Elem()
	if w.empty == nil || stateType.Name() != "hooksState" {
		return hookWatch{}
	}
	hooks := reflect.NewAt(stateType, reflect.ValueOf(w.empty).UnsafePointer()).Elem().FieldByName("slice")
	if hooks.Kind() != reflect.Slice || hooks.Len() > 0 {
		return hookWatch{}
	}
	return w
}
