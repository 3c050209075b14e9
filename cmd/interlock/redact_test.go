//go:build unix

package main_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestRedisWithoutLoginCommandsDoesNotShowThePassword(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t, "--rename-command", "hello", "", "--rename-command", "auth", "").Addr
	for _, login := range []*url.Userinfo{
		url.UserPassword("", "hunter2"),
		url.UserPassword("", "it's\na hunter"),
		url.UserPassword("", strings.Repeat("hunter", 40)),
		url.UserPassword(strings.Repeat("u", 119), "hunter2"), // Redis cuts the password.
	} {
		shell{t, "redis://" + login.String() + "@" + addr}.start("inspect", "job").exits(69).printsError("unknown command")
	}
}

func TestServerThatRepeatsALoginDoesNotShowThePassword(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]func(arguments string) string{
		"whole":      func(arguments string) string { return "-ERR refused " + arguments },
		"cut":        func(arguments string) string { return "-ERR refused " + arguments[:len(arguments)-3] + "..." },
		"unreadable": func(arguments string) string { return "?refused " + arguments },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fake, err := server.NewServer("127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer fake.Close()
			fake.SetPreHook(func(peer *server.Peer, _ string, args ...string) bool {
				peer.WriteRaw(answer("a login with "+strings.Join(args, " ")) + "\r\n")
				return true
			})
			s := shell{t, "redis://" + url.UserPassword("", `"hunter"2345`).String() + "@" + fake.Addr().String()}
			for _, args := range []string{"check", "--cluster ls", "--proxy inspect job", "--sentinel locks run job -- true"} {
				s.start(strings.Fields(args)...).exits(69).printsError("refused a login")
			}
		})
	}
}

func TestShortPasswordDoesNotRuinTheMessage(t *testing.T) {
	t.Parallel()
	s := shell{t, "redis://:e@" + redistest.Start(t, "--requirepass", "hunter2").Addr}
	s.start("ls").exits(69).printsError("invalid username-password pair")
}
