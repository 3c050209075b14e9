package formattest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// A recording is what a release left in Redis. The recordings in testdata are never rewritten, because
// every later release must be able to continue from them.
type recording struct {
	Now    int64               `json:"now"` // microseconds
	Locks  map[string][]string `json:"locks"`
	Thin   map[string]string   `json:"thin,omitempty"`
	Handle string              `json:"handle"`
}

func recorded(w *locktest.World, format int) (r recording) {
	text, err := os.ReadFile(fmt.Sprintf("testdata/format%d.json", format))
	w.OK(err)
	w.OK(json.Unmarshal(text, &r))
	return r
}

// recordFormat1 runs the scenario of testdata/format1.json. In virtual time, two runs differ only in their tokens.
func recordFormat1(w *locktest.World) recording {
	n := w.Ready(interlock.WithOwner("old release"), interlock.WithTTL(time.Minute), interlock.WithMetadata(map[string]string{"job": "a b"}))
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // Getting ready takes a varying time.
	step := func() { time.Sleep(ms) }
	w.Must(n.Resume(background, w.Detach(w.Lock(n.Mutex("held"))))) // That turns a thin lock into a set.
	w.Must(n.Semaphore("queued", 3).Acquire(background, 2))
	step()
	n.EnqueuePermits(n.Semaphore("queued", 3), 3)
	step()
	n.Enqueue(n.RWMutex("queued").RLocker())
	upgrader := w.Lock(n.RWMutex("upgrading").RLocker())
	step()
	w.Lock(n.RWMutex("upgrading").RLocker())
	step()
	n.Upgrading(upgrader)
	w.Unlock(w.Lock(n.Mutex("released", interlock.WithMinHold(time.Minute))))
	handle := w.Detach(w.Lock(n.Mutex("detached", interlock.WithMaxHold(time.Hour))))
	return snapshot(w, handle)
}

func snapshot(w *locktest.World, handle string) recording {
	r := recording{Now: time.Now().UnixMicro(), Locks: map[string][]string{}, Thin: map[string]string{}, Handle: handle}
	for _, key := range w.Admin.Keys(background, "interlock:*").Val() {
		name := strings.TrimPrefix(key, "interlock:")
		if value, err := w.Admin.Get(background, key).Result(); err == nil {
			r.Thin[name] = value
		} else {
			r.Locks[name] = w.Admin.ZRange(background, key, 0, -1).Val()
		}
	}
	return r
}

// withoutRandomIDs leaves out tokens and client ids, which are random.
func (r recording) withoutRandomIDs() (members []string) {
	random := regexp.MustCompile(`^([dqw]\d{16}|[stv])[\w-]{22}|([ =])[\w-]{22}( |$)`)
	for name, lock := range r.Locks {
		for _, member := range lock {
			members = append(members, name+": "+random.ReplaceAllString(member, "$1$2*$3"))
		}
	}
	for name, value := range r.Thin {
		members = append(members, name+": "+random.ReplaceAllString(value, "$1$2*$3"))
	}
	slices.Sort(members)
	return members
}

// Old releases must be able to read what this one writes.
func TestWritesFormat1(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		got, want := recordFormat1(w).withoutRandomIDs(), recorded(w, 1).withoutRandomIDs()
		for i := range got {
			got[i], _, _ = strings.Cut(got[i], "&!") // Old releases treat notes as metadata.
		}
		w.Assert(slices.Equal(got, want), "got\n%q\nwant\n%q", got, want)
	})
}

// load puts the recording into Redis, with its times moved on by shift microseconds.
func load(w *locktest.World, r recording, shift int64) {
	times := regexp.MustCompile(`0?94668\d{10}`) // synctest's clock starts in the year 2000.
	moved := func(stored string) string {
		return times.ReplaceAllStringFunc(stored, func(text string) string {
			micros, _ := strconv.ParseInt(text, 10, 64)
			return fmt.Sprintf("%016d", micros+shift)
		})
	}
	for _, name := range slices.Sorted(maps.Keys(r.Locks)) {
		for _, member := range r.Locks[name] {
			w.OK(w.Admin.ZAdd(background, "interlock:"+name, redis.Z{Member: moved(member)}).Err())
		}
	}
	for name, value := range r.Thin {
		w.OK(w.Admin.Set(background, "interlock:"+name, moved(value), time.Minute).Err())
	}
}

func TestContinuesFromFormat1(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		r, n := recorded(w, 1), w.Ready(longTTL)
		load(w, r, time.Now().UnixMicro()-r.Now)
		breakHolder := func(name string, i int) {
			broken, err := n.Break(background, name, n.State(name).Holders[i].Fence)
			w.Assert(broken, "%s was not broken: %v", name, err)
		}

		queued := n.State("queued")
		w.Assert(len(queued.Waiters) == 2 && queued.Holders[0].Permits == 2, "got %+v", queued)
		newcomer := n.Enqueue(n.Semaphore("queued", 3))
		breakHolder("queued", 0)
		queued = n.State("queued")
		w.Assert(len(queued.Holders) == 2 && queued.Holders[0].Permits == 3 && queued.Holders[1].Mode == interlock.ModeRead, "got %+v", queued)
		newcomer.Granted() // The old waiters never renew.

		held := n.State("held").Holders[0]
		w.Assert(held.Owner == "old release" && held.Metadata["job"] == "a b" && held.Mode == interlock.ModeExclusive, "got %+v", held)
		next := n.Enqueue(n.Mutex("held"))
		breakHolder("held", 0)
		w.Assert(next.Granted().Fence() > held.Fence, "the fence went back")
		w.Taken(n.Mutex("released"))

		w.Taken(n.RWMutex("upgrading").RLocker())
		breakHolder("upgrading", 1)
		w.Assert(n.ModeOf("upgrading") == interlock.ModeExclusive, "the upgrade did not go on")
	})
}

func TestResumesAVersion1Handle(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		r, n := recorded(w, 1), w.Node()
		load(w, r, 0)
		time.Sleep(time.Until(time.UnixMicro(r.Now)))
		fence := n.State("detached").Holders[0].Fence
		lease := w.Must(n.Resume(background, r.Handle))
		w.Assert(lease.Fence() == fence, "the fence changed")
		w.ErrorContains(lease.Extend(background, 2*time.Hour), "maximum hold of 1h")
		w.Unlock(lease)
		w.Free(n.Mutex("detached"))
	})
}

func TestOtherPeoplesKeysAreLeftAlone(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		const key = "interlock:job"
		n := w.Ready(longTTL)
		zset := func(members ...string) func() error {
			return func() (err error) {
				for _, member := range members {
					err = errors.Join(err, w.Admin.ZAdd(background, key, redis.Z{Member: member}).Err())
				}
				return errors.Join(err, w.Admin.Expire(background, key, 1000*time.Hour).Err())
			}
		}
		stored := func() string {
			return fmt.Sprint(w.Admin.Get(background, key).Val(), w.Admin.HGetAll(background, key).Val(), w.Admin.LRange(background, key, 0, -1).Val(),
				w.Admin.ZRange(background, key, 0, -1).Val(), w.Admin.PTTL(background, key).Val().Round(time.Hour))
		}
		for what, put := range map[string]func() error{
			"a string":  func() error { return w.Admin.Set(background, key, "data", 0).Err() },
			"a hash":    func() error { return w.Admin.HSet(background, key, "field", "data").Err() },
			"a list":    func() error { return w.Admin.RPush(background, key, "data").Err() },
			"a zset":    zset("alice", "bob"),
			"format 2":  zset("#interlock 2 new things", "d"),
			"format 10": zset("#interlock 10 0 0 0 0 0 "),
		} {
			extended, unlocked := w.Lock(n.RWMutex("job").RLocker()), w.Lock(n.RWMutex("job").RLocker())
			w.OK(errors.Join(w.Admin.Del(background, key).Err(), put()))
			before := stored()

			err := errorOf(kind(n, "job").Lock(background))
			w.Is(err, interlock.ErrWrongKey)
			w.ErrorContains(err, key, what)
			_, err = n.Inspect(background, "job")
			w.Is(err, interlock.ErrWrongKey)
			_, err = n.BreakAll(background, "job")
			w.Is(err, interlock.ErrWrongKey)
			w.Is(extended.Extend(background, time.Minute), interlock.ErrLeaseLost)
			w.Is(unlocked.Unlock(background), interlock.ErrLeaseLost)
			w.Assert(stored() == before, "%s: %s became %s", what, before, stored())
			w.OK(w.Admin.Del(background, key).Err())
		}
	})
}

func TestAnotherLibrarysLockCountsAsHeld(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithPrefix(""))
		w.OK(w.Admin.Set(background, "job", "their token", 1000*time.Hour).Err())
		w.Taken(kind(n, "job"))
		w.Is(errorOf(kind(n, "job").Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		broken, err := n.BreakAll(background, "job")
		w.Assert(broken == 0 && err == nil && len(n.State("job").Holders) == 1, "broke %d: %v", broken, err)
		w.Assert(w.Admin.Get(background, "job").Val() == "their token" && w.Admin.PTTL(background, "job").Val() > 999*time.Hour, "their lock changed")

		waiter := w.Begin(kind(n, "job").Lock)
		waiter.StillWaiting()
		start := time.Now()
		w.OK(w.Admin.Del(background, "job").Err())
		w.Unlock(waiter.Granted())
		w.Took(start, 0, 100*ms)

		w.Empty()
		start = time.Now()
		w.OK(w.Admin.Set(background, "job", "their token", 300*ms).Err())
		w.Lock(kind(n, "job"))
		w.Took(start, 300*ms, 305*ms)
	})
}
