package locktest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/redistest"
)

// Dialects are the go-redis settings that change how it meets a fault.
var Dialects = []struct {
	Name string
	Tune func(*redis.Options)
}{
	{"RESP3", func(*redis.Options) {}},
	{"RESP2", func(o *redis.Options) { o.Protocol = 2 }},
	{"RESP3,ContextTimeout", func(o *redis.Options) { o.ContextTimeoutEnabled = true }},
	{"RESP2,ContextTimeout", func(o *redis.Options) { o.Protocol, o.ContextTimeoutEnabled = 2, true }},
}

// OnServers runs a test on real servers, once for each kind, each in another dialect.
func OnServers(t *testing.T, test func(*World, Kind)) {
	for i, k := range Kinds {
		t.Run("redis/"+k.Name+"/"+Dialects[i].Name, func(t *testing.T) {
			t.Parallel()
			w := RealWorld(t)
			w.Tune = Dialects[i].Tune
			test(w, k.Make)
		})
	}
}

// Faulty adds every kind in every dialect, in virtual time.
func Faulty(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	OnServers(t, test)
	for _, d := range Dialects {
		t.Run("miniredis/"+d.Name, func(t *testing.T) {
			EachKind(t, Virtually, func(w *World, kind Kind) {
				w.Tune = d.Tune
				test(w, kind)
			})
		})
	}
}

// EachFault runs a test once for each thing that can befall a request: in
// every dialect in virtual time, and in one on a real server.
func EachFault(t *testing.T, test func(*World, redistest.Fault)) {
	t.Parallel()
	for fault, name := range []string{
		redistest.LoseRequest: "LoseRequest", redistest.SwallowRequest: "SwallowRequest", redistest.StallRequest: "StallRequest",
		redistest.LoseReply: "LoseReply", redistest.SwallowReply: "SwallowReply", redistest.StallReply: "StallReply",
		redistest.ReplaceReply: "ReplaceReply",
	} {
		inDialect := func(dialect int) func(*World) {
			return func(w *World) {
				w.Tune = Dialects[dialect].Tune
				test(w, redistest.Fault(fault))
			}
		}
		t.Run(name+"/redis", func(t *testing.T) {
			t.Parallel()
			inDialect(fault % len(Dialects))(RealWorld(t))
		})
		for i, d := range Dialects {
			t.Run(name+"/miniredis/"+d.Name, func(t *testing.T) { Virtually(t, inDialect(i)) })
		}
	}
}

// Land checks that a trap has sprung. If it stalled the request, that now reaches Redis.
func (w *World) Land(trap *redistest.Trap, fault redistest.Fault) {
	w.Helper()
	w.Wait(trap.Caught, "the fault")
	if trap.Release(); fault == redistest.StallRequest {
		w.Wait(trap.Answered, "the late copy to land")
	}
}
