//go:build unix

package main_test

import (
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// Each of these would otherwise take the 5 s that one attempt to connect may take, or more.
func TestNoAttemptToConnectOutlastsTheWait(t *testing.T) {
	w, s := world(t)
	hole := w.Server.Proxy()
	hole.BlackHole(true)
	for _, address := range []string{
		hole.Addr,
		hole.Addr + "?read_timeout=-1",
		hole.Addr + " --cluster",
		hole.Addr + " --proxy",
		hole.Addr + " --sentinel locks",
		"rediss://" + hole.Addr,
		"rediss://" + hole.Addr + " --cluster",
		"rediss://" + hole.Addr + " --sentinel locks",
	} {
		start := time.Now()
		s.start(strings.Fields("run --wait 200ms --redis " + address + " job -- true")...).exits(69).printsError("no answer")
		w.Took(start, 200*time.Millisecond, 4*time.Second)
	}
}

func TestShortWaitNamesARefusedConnection(t *testing.T) {
	t.Parallel()
	s := shell{t, "127.0.0.1:" + redistest.FreePort(t)}
	s.start("run", "--wait", "1s", "job", "--", "true").exits(69).printsError("refused")
}

func TestServerThatHangsAfterConnectingEndsTheWait(t *testing.T) {
	w, s := world(t)
	proxy := w.Server.Proxy()
	s.address = proxy.Addr + "?read_timeout=-1"
	s.holding("job", "--redis", w.Server.Addr)
	trap := proxy.Trap("interlock:job", redistest.SwallowRequest)
	p := s.start("run", "--wait", "2s", "job", "--", "true")
	w.Wait(trap.Caught, "the first attempt")
	proxy.BlackHole(true)
	start := time.Now()
	p.exits(69).printsError("gave up after 2s")
	w.Took(start, 0, 3500*time.Millisecond) // Closing the client in full would add 2 s.
}
