// Package redistest starts private Redis servers on loopback, and injects faults between them and
// their clients. It never touches a server that it did not start.
package redistest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// T is the part of testing.TB that this package needs, so that programs can use it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// WaitLimit is how long a test waits for something that must happen. It is generous, because it is
// meant to detect a hang and not to check speed.
const WaitLimit = 60 * time.Second

// Binary returns the server that REDIS_SERVER names, or redis-server on PATH.
// Without one it skips the test, or fails it if INTERLOCK_REQUIRE_REDIS is set.
func Binary(t T) string {
	t.Helper()
	named := os.Getenv("REDIS_SERVER")
	return find(t, cmp.Or(named, "redis-server"), named != "")
}

func find(t T, program string, required bool) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		if required || os.Getenv("INTERLOCK_REQUIRE_REDIS") != "" {
			t.Fatalf("a real server is required: %v", err)
		}
		t.Skipf("no real server: %v", err)
	}
	return path
}

// Server is a Redis process, which ends with the test.
type Server struct {
	Addr, Port string
	// Admin is a client that bypasses any fault proxy, for setup and checks.
	Admin *redis.Client

	t       T
	dir     string
	argv    []string
	listens func(log []byte) bool
	process *os.Process
	exited  chan struct{}
}

// Start starts a server without persistence, with args as extra command-line arguments.
func Start(t T, args ...string) *Server {
	t.Helper()
	return launch(t, []string{Binary(t)}, "", args...)
}

func launch(t T, command []string, config string, args ...string) *Server {
	t.Helper()
	return start(t, func(s *Server) {
		s.argv = slices.Concat(command, []string{s.write("redis.conf", config), "--port", s.Port, "--bind", "127.0.0.1", "--dir", s.dir}, args)
		if config == "" {
			s.argv = append(s.argv, "--save", "", "--repl-diskless-sync-delay", "0")
		}
		s.listens = func(log []byte) bool {
			return bytes.Contains(log, []byte("Ready to accept")) || bytes.Contains(log, []byte("+monitor"))
		}
	})
}

// write puts a file in the server's directory, and returns its path.
func (s *Server) write(name, text string) string {
	s.t.Helper()
	file := filepath.Join(s.dir, name)
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		s.t.Fatalf("%v", err)
	}
	return file
}

// start starts a process on a free port. It retries, because another process may take the port first.
func start(t T, configure func(*Server)) *Server {
	t.Helper()
	s := &Server{t: t}
	var err error
	for range 5 {
		s.dir, s.Port = t.TempDir(), FreePort(t)
		s.Addr = net.JoinHostPort("127.0.0.1", s.Port)
		configure(s)
		if err = s.run(); err == nil {
			s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr})
			t.Cleanup(func() {
				_ = s.Admin.Close()
				s.Kill()
			})
			return s
		}
	}
	t.Fatalf("%v", err)
	return nil
}

// run starts the process, and waits until s.listens reports that it is ready. Connecting to the port
// would not prove that, because another process may be listening there.
func (s *Server) run() error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.argv[0], s.argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	DieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // It ends by being killed.
		close(exited)
	}()
	for deadline := time.Now().Add(WaitLimit); ; {
		text, _ := os.ReadFile(log.Name())
		if s.listens(text) {
			return nil
		}
		select {
		case <-time.After(2 * time.Millisecond):
			if time.Now().Before(deadline) {
				continue
			}
			s.Kill()
		case <-exited:
		}
		text, _ = os.ReadFile(log.Name())
		return fmt.Errorf("%s did not start:\n%s", s.argv[0], text)
	}
}

// Kill kills the server's process, and waits for it to exit.
func (s *Server) Kill() {
	_ = s.process.Kill() // It may have ended already.
	<-s.exited
}

// Restart kills the server and starts it again on the same port, without its data.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	if err := s.run(); err != nil {
		s.t.Fatalf("%v", err)
	}
}

// Process is the server's process.
func (s *Server) Process() *os.Process { return s.process }

// Do runs a command that must succeed, and returns its reply as text.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	reply, err := s.Admin.Do(context.Background(), args...).Result()
	if err != nil {
		s.t.Fatalf("%v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

// FreePort returns a loopback port that was free a moment ago. The port is below the range that the
// system uses for outgoing connections, since one of those could take it during a Restart. The Cluster
// bus port, which is 10,000 higher, is below that range too.
func FreePort(t T) string {
	t.Helper()
	var err error
	for range 100 {
		port := strconv.Itoa(12000 + rand.N(10000))
		if _, used := ports.LoadOrStore(port, true); used {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			_ = listener.Close()
			t.Cleanup(func() { ports.Delete(port) })
			return port
		}
	}
	t.Fatalf("no free port: %v", err)
	return ""
}

// ports has the ports of this process's running tests. A port stays reserved while its server is down.
var ports sync.Map

// Until polls until reached returns true, and fails the test after WaitLimit. Use it only where there
// is no event to wait for.
func Until(t T, what string, reached func() bool) {
	t.Helper()
	deadline := time.Now().Add(WaitLimit)
	for pause := time.Millisecond; !reached(); pause = min(2*pause, 20*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// IsRedis6 reports whether the server is one that has no sharded pub/sub, and whose scripts ignore min-replicas-to-write.
func (s *Server) IsRedis6() bool { return s.ReplyContains("redis_version:6.", "info", "server") }
