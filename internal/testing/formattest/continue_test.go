package formattest_test

import (
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// clusterSuffix ends the name of a recording that was made on a Cluster.
const clusterSuffix = "_cluster.json"

// eachRecording makes a subtest for each file in testdata.
func eachRecording(t *testing.T, test func(t *testing.T, file string)) {
	t.Parallel()
	files, err := filepath.Glob("testdata/*.json")
	if len(files) == 0 {
		t.Fatalf("no recordings: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) { test(t, file) })
	}
}

func TestContinuesFromEveryRecordedLock(t *testing.T) {
	eachRecording(t, func(t *testing.T, file string) {
		if strings.HasSuffix(file, clusterSuffix) {
			t.Parallel()
			w := &locktest.World{T: t}
			continueFrom(w, locktest.ClusterNode(w, redistest.StartCluster(t, false), longTTL).Warm(), file)
			return
		}
		locktest.OnBothServers(t, func(w *locktest.World) { continueFrom(w, w.Ready(longTTL), file) })
	})
}

func continueFrom(w *locktest.World, n *locktest.Node, file string) {
	r := readRecording(w, file)
	for _, name := range r.names() {
		w.Logf("the lock %q", name)
		use, ok := uses[name]
		w.Assert(ok, "no test continues from this lock")
		// Nothing renews the recorded waiters, so a lock is loaded just before its use.
		r.load(w, n.Redis, name)
		l := loaded{w: w, n: n, name: name, members: r.Locks[name]}
		l.showsEveryEntry()
		use(l)
	}
}

// loaded is a recorded lock that has been put into Redis.
type loaded struct {
	w       *locktest.World
	n       *locktest.Node
	name    string
	members []string // nil for a thin lock
}

// uses has a test for each name of a recorded lock. TestRecord shows what state each lock is in.
var uses = map[string]func(loaded){
	"held":       loaded.passesToANewWaiter,
	"thin":       loaded.passesToANewWaiter,
	"turn":       loaded.passesToANewWaiter,
	"released":   loaded.keepsItsMinimumHold,
	"detached":   loaded.staysDetached,
	"marked":     loaded.isFree,
	"nested":     loaded.passesToItsWaiter,
	"queued":     loaded.servesItsQueue,
	"paused":     loaded.keepsItsCapacity,
	"upgrading":  loaded.finishesItsUpgrade,
	"record":     loaded.givesItsResult,
	"failed":     loaded.givesItsFailure,
	"forgotten":  loaded.staysForgotten,
	"election":   loaded.hasItsLeader,
	"candidates": loaded.losesItsLeader,
	"resigned":   loaded.hasNoLeader,
}

func (l loaded) state() interlock.State { return l.n.State(l.name) }

// count returns how many of the recorded members match a pattern.
func (l loaded) count(pattern string) int {
	return len(regexp.MustCompile("(?m)"+pattern).FindAllString(strings.Join(l.members, "\n"), -1))
}

func (l loaded) breakHolder(index int) {
	l.w.Helper()
	broken, err := l.n.Break(background, l.name, l.state().Holders[index].Fence)
	l.w.OK(err)
	l.w.Assert(broken, "the hold was not broken")
}

func (l loaded) showsEveryEntry() {
	holders := l.count("^d")
	if l.members == nil {
		holders = 1
	}
	state := l.state()
	l.w.Assert(len(state.Holders) == holders, "got the holders %+v, want %d", state.Holders, holders)
	l.w.Assert(len(state.Waiters) == l.count("^q"), "got the waiters %+v, want %d", state.Waiters, l.count("^q"))
	for _, entry := range append(state.Holders, state.Waiters...) {
		l.w.Assert(entry.Owner == recordedOwner, "got the owner %q", entry.Owner)
		l.w.Assert(maps.Equal(entry.Metadata, recordedMetadata), "got the metadata %v", entry.Metadata)
	}
}

func (l loaded) passesToANewWaiter() {
	holder := l.state().Holders[0]
	l.w.Assert(holder.Mode == interlock.ModeExclusive, "got the mode %q", holder.Mode)
	next := l.n.Enqueue(l.n.Mutex(l.name))
	l.breakHolder(0)
	l.w.Assert(next.Granted().Fence() > holder.Fence, "the fence went back")
}

func (l loaded) passesToItsWaiter() {
	fence := l.state().Holders[0].Fence
	l.breakHolder(0)
	holders := l.state().Holders
	l.w.Assert(len(holders) == 1, "got the holders %+v", holders)
	l.w.Assert(holders[0].Fence > fence, "the fence went back")
}

func (l loaded) keepsItsMinimumHold() {
	status := l.state().Holders[0].Status
	l.w.Assert(status == interlock.StatusReleased, "got the status %q", status)
	l.w.Taken(l.n.Mutex(l.name))
}

func (l loaded) staysDetached() {
	l.w.Taken(l.n.Mutex(l.name))
	if l.count("&!detached=") > 0 { // Format 1 has no such note.
		status := l.state().Holders[0].Status
		l.w.Assert(status == interlock.StatusDetached, "got the status %q", status)
	}
}

func (l loaded) isFree() { l.w.Free(l.n.Mutex(l.name)) }

func (l loaded) servesItsQueue() {
	holders := l.state().Holders
	l.w.Assert(holders[0].Permits == 2, "got %+v", holders[0])
	newcomer := l.n.Enqueue(l.n.Semaphore(l.name, 3))
	l.breakHolder(0)
	holders = l.state().Holders
	l.w.Assert(len(holders) == 2, "got the holders %+v", holders)
	l.w.Assert(holders[0].Permits == 3, "got %+v first", holders[0])
	l.w.Assert(holders[1].Mode == interlock.ModeRead, "got %+v second", holders[1])
	newcomer.Granted() // The recorded waiters never renew.
}

func (l loaded) keepsItsCapacity() {
	state := l.state()
	l.w.Assert(state.Capacity != nil, "the capacity is missing")
	l.w.Assert(*state.Capacity == 0, "got the capacity %d", *state.Capacity)
	l.w.Assert(state.Waiters[0].Permits == 2, "the waiter with a priority is not first: %+v", state.Waiters)
	l.w.OK(l.n.ResetCapacity(background, l.name))
	l.w.Assert(len(l.state().Holders) == 2, "the waiters were not admitted")
}

func (l loaded) finishesItsUpgrade() {
	l.w.Taken(l.n.RWMutex(l.name).RLocker())
	l.breakHolder(1)
	l.w.Assert(l.n.ModeOf(l.name) == interlock.ModeExclusive, "the upgrade did not go on")
}

func (l loaded) once() *interlock.Once { return l.n.Once(l.name, time.Hour) }

func (l loaded) runsAgainAfterForget() {
	l.w.OK(l.once().Forget(background))
	l.w.Once(l.once(), locktest.Returning("new")).Made("new")
}

func (l loaded) givesItsResult() {
	l.w.Once(l.once(), locktest.Returning("new")).Got("a result")
	l.runsAgainAfterForget()
}

func (l loaded) givesItsFailure() {
	err := l.w.Once(l.once(), locktest.Returning("new")).Result()
	l.w.Is(err, interlock.ErrRunFailed)
	l.w.ErrorContains(err, "card declined")
	l.runsAgainAfterForget()
}

func (l loaded) staysForgotten() {
	caller := l.n.EnqueueOnce(l.once(), "new")
	members, err := l.n.Redis.ZRange(background, prefix+l.name, 0, -1).Result()
	l.w.OK(err)
	l.w.Assert(strings.Contains(strings.Join(members, " "), "&!forgotten="), "the note is gone: %q", members)
	l.breakHolder(0)
	caller.Made("new")
}

func (l loaded) leader() interlock.Leader {
	leader, err := l.n.Election(l.name).Leader(background)
	l.w.OK(err)
	return leader
}

func (l loaded) hasItsLeader() {
	leader := l.leader()
	l.w.Assert(leader.Value == "node 1", "got the value %q", leader.Value)
	l.w.Assert(leader.Term == l.state().Holders[0].Fence, "the term %d is not the holder's fence", leader.Term)
}

// The recorded candidate gets the lock, but is not running, so it never takes office.
func (l loaded) losesItsLeader() {
	l.hasItsLeader()
	l.passesToItsWaiter()
	l.hasNoLeader()
}

func (l loaded) hasNoLeader() {
	l.w.Assert(l.leader().Term == 0, "got the leader %+v", l.leader())
	l.w.Taken(l.n.Mutex(l.name))
}

func TestGrantsGoToARecordedShardedChannel(t *testing.T) {
	t.Parallel()
	w := &locktest.World{T: t}
	cluster := redistest.StartCluster(t, false)
	if cluster.Primaries[0].IsRedis6() {
		t.Skip("the server has no sharded pub/sub")
	}
	r := readRecording(w, "testdata/271f84a"+clusterSuffix)
	waiterPattern := regexp.MustCompile(`(?m)^q\d{16}(\S+) .* (\S+) old\+release .*&!shard=(\w+)`)
	waiter := waiterPattern.FindStringSubmatch(strings.Join(r.Locks["nested"], "\n"))
	w.Assert(waiter != nil, "the recording has no waiter with the note shard")
	token := waiter[1]
	channel := prefix + waiter[2] + waiter[3]

	n := locktest.ClusterNode(w, cluster, longTTL).Warm()
	_, primary := cluster.Locate(channel)
	subscription := cluster.Primaries[primary].Admin.SSubscribe(background, channel)
	defer subscription.Close()
	_, err := subscription.Receive(background)
	w.OK(err)

	r.load(w, n.Redis, "nested")
	loaded{w: w, n: n, name: "nested"}.breakHolder(0)
	// The holder has the same client, so it is told on the same channel.
	for _, want := range []string{" gone", token + " held "} {
		message, err := subscription.ReceiveMessage(w.Timeout(redistest.WaitLimit))
		w.OK(err)
		w.Assert(strings.Contains(message.Payload, want), "got the message %q, want %q", message.Payload, want)
	}
}

// A handle contains its hold's stamp, which cannot be moved. So this test moves the clock instead.
func TestResumesEveryRecordedHandle(t *testing.T) {
	eachRecording(t, func(t *testing.T, file string) {
		locktest.InVirtualTime(t, func(w *locktest.World) {
			r := readRecording(w, file)
			time.Sleep(time.Until(time.UnixMicro(r.Now)))
			n := w.Node()
			r.load(w, n.Redis, "detached")
			fence := n.State("detached").Holders[0].Fence
			lease := w.Must(n.Resume(background, r.Handle))
			w.Assert(lease.Fence() == fence, "the fence changed")
			if file != "testdata/format2.json" { // That handle has no maximum hold.
				w.ErrorContains(lease.Extend(background, 2*time.Hour), "maximum hold of 1h")
			}
			w.Unlock(lease)
			for _, holder := range n.State("detached").Holders {
				w.Assert(holder.Fence != fence, "the hold was not released")
			}
		})
	})
}
