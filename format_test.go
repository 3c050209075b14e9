package interlock_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

// A recording is what a release left in Redis. testdata/format1.json is never
// rewritten: every later release must carry on from it.
type recording struct {
	Now    int64               `json:"now"` // microseconds
	Locks  map[string][]string `json:"locks"`
	Handle string              `json:"handle"`
}

func (w *world) recorded() (r recording) {
	text, err := os.ReadFile("testdata/format1.json")
	w.ok(err)
	w.ok(json.Unmarshal(text, &r))
	return r
}

// record plays the scene of the recording. In virtual time it differs only in its tokens.
func (w *world) record() recording {
	n := w.ready(interlock.WithOwner("old release"), interlock.WithTTL(time.Minute), interlock.WithMetadata(map[string]string{"job": "a b"}))
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // Getting ready takes a varying time.
	step := func() { time.Sleep(ms) }
	w.lock(n.Mutex("held"))
	w.must(n.Semaphore("queued", 3).Acquire(background, 2))
	step()
	n.queuePermits(n.Semaphore("queued", 3), 3)
	step()
	n.queue(n.RWMutex("queued").RLocker())
	upgrader := w.lock(n.RWMutex("upgrading").RLocker())
	step()
	w.lock(n.RWMutex("upgrading").RLocker())
	step()
	n.upgrading(upgrader)
	w.unlock(w.lock(n.Mutex("released", interlock.WithMinHold(time.Minute))))
	handle := w.detach(w.lock(n.Mutex("detached", interlock.WithMaxHold(time.Hour))))

	r := recording{Now: time.Now().UnixMicro(), Locks: map[string][]string{}, Handle: handle}
	for _, name := range n.list("*") {
		r.Locks[name] = w.admin.ZRange(background, "interlock:"+name, 0, -1).Val()
	}
	return r
}

// anonymous leaves out tokens and client ids, which are random.
func (r recording) anonymous() (members []string) {
	random := regexp.MustCompile(`^([dq]\d{16}|[st])[\w-]{22}|( )[\w-]{22}( |$)`)
	for name, lock := range r.Locks {
		for _, member := range lock {
			members = append(members, name+": "+random.ReplaceAllString(member, "$1$2*$3"))
		}
	}
	slices.Sort(members)
	return members
}

// Old releases must be able to read what this one writes.
func TestWritesFormat1(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		got, want := w.record().anonymous(), w.recorded().anonymous()
		w.assert(slices.Equal(got, want), "got\n%q\nwant\n%q", got, want)
	})
}

// load puts the recording into Redis, with its times moved on by shift microseconds.
func (w *world) load(r recording, shift int64) {
	times := regexp.MustCompile(`0946684\d{9}`) // synctest's clock starts in the year 2000.
	for _, name := range slices.Sorted(maps.Keys(r.Locks)) {
		for _, member := range r.Locks[name] {
			member = times.ReplaceAllStringFunc(member, func(text string) string {
				micros, _ := strconv.ParseInt(text, 10, 64)
				return fmt.Sprintf("%016d", micros+shift)
			})
			w.ok(w.admin.ZAdd(background, "interlock:"+name, redis.Z{Member: member}).Err())
		}
	}
}

func TestCarriesOnFromFormat1(t *testing.T) {
	everywhere(t, func(w *world) {
		r, n := w.recorded(), w.ready(never)
		w.load(r, time.Now().UnixMicro()-r.Now)
		breakHolder := func(name string, i int) {
			broken, err := n.Break(background, name, n.state(name).Holders[i].Fence)
			w.assert(broken, "%s was not broken: %v", name, err)
		}

		queued := n.state("queued")
		w.assert(len(queued.Waiters) == 2 && queued.Holders[0].Permits == 2, "got %+v", queued)
		newcomer := n.queue(n.Semaphore("queued", 3))
		breakHolder("queued", 0)
		queued = n.state("queued")
		w.assert(len(queued.Holders) == 2 && queued.Holders[0].Permits == 3 && queued.Holders[1].Mode == interlock.ModeRead, "got %+v", queued)
		newcomer.granted() // The old waiters never renew.

		held := n.state("held").Holders[0]
		w.assert(held.Owner == "old release" && held.Metadata["job"] == "a b" && held.Mode == interlock.ModeExclusive, "got %+v", held)
		next := n.queue(n.Mutex("held"))
		breakHolder("held", 0)
		w.assert(next.granted().Fence() > held.Fence, "the fence went back")
		w.taken(n.Mutex("released"))

		w.taken(n.RWMutex("upgrading").RLocker())
		breakHolder("upgrading", 1)
		w.assert(n.modeOf("upgrading") == interlock.ModeExclusive, "the upgrade did not go on")
	})
}

func TestResumesAVersion1Handle(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		r, n := w.recorded(), w.node()
		w.load(r, 0)
		time.Sleep(time.Until(time.UnixMicro(r.Now)))
		fence := n.state("detached").Holders[0].Fence
		lease := w.must(n.Resume(background, r.Handle))
		w.assert(lease.Fence() == fence, "the fence changed")
		w.says(lease.Extend(background, 2*time.Hour), "maximum hold of 1h")
		w.unlock(lease)
		w.free(n.Mutex("detached"))
	})
}
