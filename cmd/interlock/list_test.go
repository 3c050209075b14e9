//go:build unix

package main_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// world returns a real server, and a shell that uses it.
func world(t *testing.T) (*locktest.World, shell) {
	t.Parallel()
	w := locktest.RealWorld(t)
	return w, shell{t, w.Server.Addr}
}

func owner(w *locktest.World, name string) *locktest.Node {
	return w.Node(locktest.LongTTL, interlock.WithOwner(name))
}

func TestListFiltersAndSorts(t *testing.T) {
	w, s := world(t)
	web1, web10, batch := owner(w, "web-1:7"), owner(w, "web-10:7"), owner(w, "batch")
	w.Lock(web1.Mutex("c"))
	w.Lock(web10.Mutex("a"))
	w.Lock(web1.Mutex("d"))
	w.OK(batch.SetCapacity(t.Context(), "b", 5, time.Hour))
	batch.Enqueue(batch.Queue("a"))
	batch.Enqueue(batch.Queue("d"))
	web10.Enqueue(web10.Queue("d"))
	for args, want := range map[string]string{
		"":                         "abcd",
		"--sort name":              "abcd",
		"--sort waiters":           "dabc",
		"--sort age":               "cadb",
		"--waiting":                "ad",
		"--waiting [b-d]":          "d",
		"--owner batch":            "ad",
		"--owner web-1":            "",
		"--owner web-1:*":          "cd",
		"--owner web-1* --waiting": "ad",
	} {
		words := strings.Fields("ls " + args)
		var states []interlock.State
		w.OK(json.Unmarshal([]byte(s.run(append(words, "--json")...)), &states))
		var inJSON string
		for _, state := range states {
			inJSON += state.Name
		}
		inTable := strings.Join(regexp.MustCompile(`(?m)^[a-d]`).FindAllString(s.run(words...), -1), "")
		w.Assert(inJSON == want && inTable == want, "ls %s: got %q in JSON and %q in the table, want %q", args, inJSON, inTable, want)
	}
}

func TestOnlyLiveHoldersAreShownAsHolders(t *testing.T) {
	w, s := world(t)
	n := owner(w, "web")
	w.Lock(n.Mutex("live"))
	w.Unlock(w.Lock(n.Mutex("kept", interlock.WithMinHold(time.Hour))))
	w.Detach(w.Lock(n.Mutex("handed")))
	w.Detach(w.Lock(n.Semaphore("mixed", 3)))
	w.Lock(n.Semaphore("mixed", 3))
	w.Lock(n.Semaphore("mixed", 3))
	s.once("true").exits(0)

	s.matches(s.run("ls"), `^NAME +MODE +HOLDERS +WAITERS +OLDEST HOLDER +AGE +LEFT +STATUS +CAPACITY
handed .* detached +-
job .* done +-
kept .* released +-
live .* holding +-
mixed .* detached:1,holding:2 +3\n$`)
	s.matches(s.run("ls", "--status", "detached"), `^NAME.*\nhanded .*\nmixed .*\n$`)
	s.matches(s.run("ls", "--status", "done"), `^NAME.*\njob .*\n$`)
	w.Lock(owner(w, "cron").Semaphore("mixed", 4))
	s.matches(s.run("ls", "--status", "detached", "--owner", "cron"), `^NAME.*\n$`)
	w.OK(n.SetCapacity(t.Context(), "stopped", 0, time.Hour))
	s.matches(s.run("ls", "--status", "paused"), `^NAME.*\nstopped .*\n$`)
	s.start("ls", "--status", "free").exits(64).printsError("holding, waiting")
	for name, status := range map[string]string{"live": "holding", "kept": "released", "handed": "detached", "job": "done"} {
		s.matches(s.run("inspect", name), `^ROLE.*\n`+strings.Replace(status, "holding", "holder", 1)+` .*\nkey .*\n$`)
		s.matches(s.run("inspect", name, "--json"), `"status": "`+status+`"`)
	}
}

func TestCapacityAppliesToThoseWhoWait(t *testing.T) {
	_, s := world(t)
	s.matches(s.run("capacity", "pool", "0", "--for", "1h"), `^"pool": capacity set to 0 for 1h0m0s\n$`)
	s.matches(s.run("inspect", "pool"), `^"pool": paused; capacity set to 0 for another \w+\nkey .*\n$`)
	s.matches(s.run("ls"), `\npool +- +0 +0 +- +- +- +paused +0\n$`)
	var waiters []*process
	for i := range 2 {
		waiters = append(waiters, s.start("run", "--capacity", "1", "pool", "--", "sh", "-c", "echo in; cat"))
		s.awaitWaiters("pool", i+1)
	}

	s.run("capacity", "--for", "1h", "pool", "3")
	for _, waiter := range waiters {
		waiter.prints("in")
	}
	s.matches(s.run("inspect", "pool"), `\nholder .*\nholder .*\nordinary capacity 1\ncapacity set to 3 for another \w+\nkey .*\n$`)
	s.matches(s.run("ls", "--json"), `"capacity": 3,\s+"capacity_expires": "`)

	s.matches(s.run("capacity", "pool", "--reset"), "reset")
	s.matches(s.run("ls"), ` holding +1\n$`)
	s.start("run", "--capacity", "1", "--wait", "0", "pool", "--", "true").exits(75)
}

func TestKeyThatIsNotALockIsLeftAlone(t *testing.T) {
	w, s := world(t)
	w.Server.Do("hset", "interlock:job", "a", "b")
	for _, args := range []string{"leader job", "leader job --watch", "capacity job 1 --for 1h", "run --once 1h job -- true"} {
		s.start(strings.Fields(args)...).exits(69).printsError("no lock")
	}
	s.matches(s.run("deadlocks"), "^no deadlocks\n")
	s.matches(w.Server.Do("hget", "interlock:job", "a"), "^b$")
}

func TestVersion(t *testing.T) {
	t.Parallel()
	s := shell{t, "no address"}
	s.matches(s.run("--version"), `^interlock (v\S+|\(devel\)) go.* \w+/\w+\n$`)
}
