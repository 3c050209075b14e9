package releasetest

import (
	"slices"
	"time"
)

// retakenLockHasAQueue: the first release can only poll for a thin lock, and would starve behind
// a process that leaves hardly a gap between its holds. So such a process takes the lock as a set.
func retakenLockHasAQueue(f *fleet, released, current release) {
	eager, old := f.start(current), f.start(released)
	eager.expect("retake mutex 50ms", "ok")
	var waits []time.Duration
	var fence int64
	for range 5 {
		time.Sleep(200 * time.Millisecond) // The lock could become thin again meanwhile.
		asked := time.Now()
		fence = old.send("lock mutex").granted(fence)
		waits = append(waits, time.Since(asked))
		old.expect("unlock", "ok")
	}
	sets := 0
	for range 10 {
		time.Sleep(60 * time.Millisecond)
		if !f.lockIsThin() {
			sets++
		}
	}
	eager.expect("finish", "ok")
	if f.Logf("the worst wait was %v", slices.Max(waits)); sets < 5 {
		f.Errorf("the lock was thin at %d of 10 looks", 10-sets)
	}
}
