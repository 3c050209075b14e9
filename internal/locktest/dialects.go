package locktest

import (
	"testing"

	"github.com/redis/go-redis/v9"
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
