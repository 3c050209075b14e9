package releasetest

import (
	"slices"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/redistest"
)

// The first release cannot queue for a thin lock. It polls, and gets in only if it meets a
// gap between two holds. This measures its waits behind a process that leaves hardly any.
func TestWaitsBehindARetakenLock(t *testing.T) {
	if !*long {
		t.Skip("it needs -long")
	}
	redistest.Binary(t)
	released, current := buildReleases(t)
	// Permits are never thin, so they show the wait in a queue.
	for _, load := range []string{"mutex 1ms", "mutex 10ms", "mutex 100ms", "permits:3 10ms", "permits:3 100ms"} {
		t.Run(load, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t)
			eager, old := f.start(current), f.start(released)
			eager.expect("retake "+load, "ok")
			// When the time is up the eager one stops, so the last wait may be cut short.
			const period = 40 * time.Second
			stopped := make(chan string)
			time.AfterFunc(period, func() { stopped <- eager.send("finish").answer() })
			var waits []time.Duration
			var fence int64
			for began := time.Now(); time.Since(began) < period; {
				asked := time.Now()
				fence = old.send("lock mutex").granted(fence)
				waits = append(waits, time.Since(asked).Round(time.Millisecond))
				old.expect("unlock", "ok")
				time.Sleep(250 * time.Millisecond) // Meanwhile the lock becomes thin again.
			}
			if answer := <-stopped; answer != "ok" {
				t.Fatalf("%s: %s", eager.owner, answer)
			}
			slices.Sort(waits)
			t.Logf("%d waits in %v: median %v, worst %v", len(waits), period, waits[len(waits)/2], waits[len(waits)-1])
		})
	}
}
