package locktest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// ClientConfigs are the go-redis settings that change how it behaves when a request fails.
var ClientConfigs = []struct {
	Name string
	Tune func(*redis.Options)
}{
	{"RESP3", func(*redis.Options) {}},
	{"RESP2", func(o *redis.Options) { o.Protocol = 2 }},
	{"RESP3,ContextTimeout", func(o *redis.Options) { o.ContextTimeoutEnabled = true }},
	{"RESP2,ContextTimeout", func(o *redis.Options) { o.Protocol, o.ContextTimeoutEnabled = 2, true }},
}

// OnRealServers runs a test on a real server once for each kind of lock. Each kind uses a different
// one of the ClientConfigs, which covers them all with few servers.
func OnRealServers(t *testing.T, test func(*World, Kind)) {
	for i, k := range Kinds {
		t.Run("redis/"+k.Name+"/"+ClientConfigs[i].Name, func(t *testing.T) {
			t.Parallel()
			w := RealWorld(t)
			w.Tune = ClientConfigs[i].Tune
			test(w, k.Make)
		})
	}
}

// WithEachConfig runs a test in virtual time for every combination of kind and client configuration.
// It also runs the test through OnRealServers.
func WithEachConfig(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	OnRealServers(t, test)
	for _, d := range ClientConfigs {
		t.Run("miniredis/"+d.Name, func(t *testing.T) {
			EachKind(t, RunVirtual, func(w *World, kind Kind) {
				w.Tune = d.Tune
				test(w, kind)
			})
		})
	}
}

// EachFault runs a test for each fault that a trap can inject: with every client configuration in
// virtual time, and with one of them on a real server.
func EachFault(t *testing.T, test func(*World, redistest.Fault)) {
	t.Parallel()
	for fault, name := range []string{
		redistest.LoseRequest: "LoseRequest", redistest.SwallowRequest: "SwallowRequest", redistest.StallRequest: "StallRequest",
		redistest.LoseReply: "LoseReply", redistest.SwallowReply: "SwallowReply", redistest.StallReply: "StallReply",
		redistest.ReplaceReply: "ReplaceReply",
	} {
		withConfig := func(config int) func(*World) {
			return func(w *World) {
				w.Tune = ClientConfigs[config].Tune
				test(w, redistest.Fault(fault))
			}
		}
		t.Run(name+"/redis", func(t *testing.T) {
			t.Parallel()
			withConfig(fault % len(ClientConfigs))(RealWorld(t))
		})
		for i, d := range ClientConfigs {
			t.Run(name+"/miniredis/"+d.Name, func(t *testing.T) { RunVirtual(t, withConfig(i)) })
		}
	}
}

// ReleaseTrap waits for the trap to catch a request, and then releases it. If the trap stalled the
// request, ReleaseTrap also waits until Redis has answered it.
func (w *World) ReleaseTrap(trap *redistest.Trap, fault redistest.Fault) {
	w.Helper()
	w.Wait(trap.Caught, "the fault")
	trap.Release()
	if fault == redistest.StallRequest {
		w.Wait(trap.Answered, "the late attempt to reach Redis")
	}
}
