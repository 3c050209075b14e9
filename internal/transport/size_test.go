package transport_test

import (
	"slices"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

func (f *fixture) batchSizes() []int {
	return collect(f.batches(), func(b batch) int { return len(b.requests) })
}

func TestBatchesDoubleUpToWhatRedisRunsInARoundTrip(t *testing.T) {
	for roundTrip, want := range map[time.Duration][]int{
		ms / 2:   {1, 32, 32, 32},
		5 * ms:   {1, 32, 64, 128, 200, 200},
		100 * ms: {1, 32, 64, 128, 256, 512, 1024, 1024},
	} {
		setup{roundTrip: roundTrip, poolSize: oneBatch}.run(t, func(f *fixture) {
			f.start(acquire)
			f.succeed(f.sendMany(3100, acquire)...)
			expectList(f, "sizes", f.batchSizes()[:len(want)], want...)
		})
	}
}

// With a round trip of 25 ms, a full batch may take 100 ms.
func TestASlowBatchShrinksTheNextInProportion(t *testing.T) {
	setup{roundTrip: 25 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.answerNext(append(make([]reply, 1+32+64+128), reply{delay: 375 * ms})...)
		f.start(acquire)
		f.succeed(f.sendMany(1000, acquire)...)
		expectList(f, "sizes", f.batchSizes()[:7], 1, 32, 64, 128, 256, 64, 128)
	})
}

func TestBatchesThatAreNotFullLeaveTheSizeAsItIs(t *testing.T) {
	setup{roundTrip: 5 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.succeed(f.sendMany(1000, acquire)...)
		f.reset()
		time.Sleep(time.Minute)
		f.answerNext(reply{delay: 300 * ms})
		f.start(acquire)
		f.succeed(f.sendMany(250, acquire)...)
		expectList(f, "sizes", f.batchSizes(), 1, 250)
	})
}

// The reply to a transfer has the hold's metadata, which its request need not have.
func TestBatchOfTransfersAllowsForTheirReplies(t *testing.T) {
	setup{roundTrip: 100 * ms}.run(t, func(f *fixture) {
		transfer := wire.Call{Key: "x", Op: &wire.Transfer{From: []string{"a"}, To: "b"}, Priority: wire.PriorityAcquire, ReplySize: 16 << 10}
		f.succeed(f.sendMany(100, transfer)...)
		expect(f, "calls in the largest batch", slices.Max(f.batchSizes()), 16)
	})
}

func TestABacklogStaysOutOfASlowServer(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 20 * ms, 100 * ms} {
		setup{roundTrip: roundTrip}.run(t, func(f *fixture) {
			f.locked(func() { f.cost = ms / 2 })
			start, backlog := time.Now(), f.sendMany(20_000, acquire)
			for range 7 {
				time.Sleep(time.Second)
				expectBetween(f, "time of a renewal", f.succeed(f.send(renewal)), 0, 4*roundTrip+200*ms)
			}
			f.succeed(backlog...)
			expectBetween(f, "time for 10 s of the server's work", time.Since(start), 0, 11500*ms)
		})
	}
}

// Only a small batch with nothing else in flight can tell a longer round trip from a slower server.
func TestBatchesGrowAgainAfterALongerRoundTripIsMeasured(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.start(acquire)
		time.Sleep(ms / 3) // From now on the batches overlap, so none is alone by chance.
		backlog := f.sendMany(20_000, acquire)
		time.Sleep(3 * ms)
		f.reset()
		f.locked(func() { f.roundTrip = 100 * ms })
		// In the smallest batches they would take 15 s.
		expectBetween(f, "time", f.succeed(backlog...), 0, 4*time.Second)
		for _, b := range f.batches() {
			if at := b.requests[0].at; len(b.requests) > 64 && at < 2*time.Second {
				f.Fatalf("a batch of %d started after %v, before the round trip was measured again", len(b.requests), at)
			}
		}
	})
}
