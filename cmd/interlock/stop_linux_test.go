package main_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestJobIsGoneBeforeTheNextOneStarts(t *testing.T) {
	t.Parallel()
	type loss struct {
		flags    string
		noPubSub bool
		cause    func(step, *redistest.Proxy)
	}
	breakIt := func(st step, _ *redistest.Proxy) { st.run("break", "job", "--all") }
	suspend := func(st step, _ *redistest.Proxy) { _ = st.cmd.Process.Signal(syscall.SIGSTOP) }
	partition := func(_ step, p *redistest.Proxy) { p.BlackHole(true) }
	for name, c := range map[string]loss{
		"partition":          {cause: partition},
		"partition, reader":  {flags: "--read", cause: partition},
		"partition, no time": {flags: "--kill-after 0", cause: partition},
		"maximum hold":       {flags: "--max-hold 3s", cause: func(step, *redistest.Proxy) {}},
		"break":              {cause: breakIt},
		"break, semaphore":   {flags: "--capacity 2", cause: breakIt},
		"break, once":        {flags: "--once 1h", cause: breakIt},
		"break, no pub/sub":  {flags: "--ttl 1h", noPubSub: true, cause: breakIt},
		"suspended":          {cause: suspend},
		"suspended, once":    {flags: "--once 1h", cause: suspend},
	} {
		t.Run(name, func(t *testing.T) {
			w, s := world(t)
			proxy := w.Server.Proxy()
			if c.noPubSub {
				w.Server.Do("acl", "setuser", "default", "-subscribe")
			}
			flags := strings.Fields("--ttl 3s --kill-after 2s --redis " + proxy.Addr + " " + c.flags)
			st := s.startStep(inNewSession, ignoreTerm, flags...)
			next := s.start("run", "job", "--", "sh", "-c", fmt.Sprint("! kill -0 ", st.pid))
			c.cause(st, proxy)
			next.exits(0)
			_ = st.cmd.Process.Signal(syscall.SIGCONT)
			st.exits(76)
		})
	}
}

func TestRenewalsMoveTheGuardsDeadline(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--read", "--once 1h"} {
		t.Run(flags, func(t *testing.T) {
			_, s := world(t)
			p := s.holding(strings.Fields("job --ttl 3s --kill-after 0 " + flags)...)
			time.Sleep(4 * time.Second)
			_ = p.stdin.Close()
			p.exits(0)
		})
	}
}
