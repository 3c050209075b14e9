//go:build unix

package faulttest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func init() {
	roles["permit"] = permitWorker
	roles["teller"] = transferWorker
}

// A child is the test binary in one of its roles.
type child struct {
	*exec.Cmd
	stdin io.WriteCloser
}

func spawn(w *locktest.World, role string, stdout *os.File, args ...string) child {
	w.Helper()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.Stdout, cmd.Stderr = stdout, os.Stderr
	redistest.DieWithParent(cmd)
	stdin, err := cmd.StdinPipe()
	w.OK(errors.Join(err, cmd.Start()))
	c := child{cmd, stdin}
	w.Cleanup(c.kill)
	return c
}

func (c child) kill() {
	_ = c.Process.Kill()
	_, _ = c.Process.Wait()
}

// finish closes the child's input, and waits for it to succeed.
func finish(w *locktest.World, children ...child) {
	w.Helper()
	for _, c := range children {
		_ = c.stdin.Close()
	}
	for _, c := range children {
		w.OK(w.Do(func(context.Context) error { return c.Wait() }).Result())
	}
}

// pipe returns a file for children to write lines to, and the lines in the order written.
func pipe(w *locktest.World) (*os.File, *bufio.Scanner) {
	r, writer, err := os.Pipe()
	w.OK(err)
	w.Cleanup(func() { _ = errors.Join(r.Close(), writer.Close()) })
	return writer, bufio.NewScanner(r)
}

func fatal(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// permitWorker takes one of five permits, and keeps it until its input ends.
func permitWorker(args []string) {
	id, overruns := args[1], args[1] == "1"
	locks := interlock.New(redis.NewClient(&redis.Options{Addr: args[0]}), interlock.WithTTL(2*time.Second), interlock.WithRenewal(!overruns))
	lease, err := locks.Semaphore("pool", 5).Lock(background)
	fatal(err)
	fmt.Println("enter", id)
	if overruns {
		<-lease.Context().Done()
		fmt.Println("leave", id)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	if !overruns {
		fmt.Println("leave", id)
		fatal(lease.Unlock(background))
	} else if first, second := lease.Unlock(background), lease.Unlock(background); !errors.Is(first, interlock.ErrLeaseLost) || !errors.Is(second, interlock.ErrNotHeld) {
		log.Fatalf("the two unlocks gave %v and %v", first, second)
	}
}

func TestPermitsAmongProcessesThatDieAndOverrun(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	n := w.Node(longTTL)
	out, lines := pipe(w)
	inside, entered := map[string]bool{}, 0
	awaitEntries := func(count int) {
		w.OK(w.Do(func(context.Context) error {
			for entered < count && lines.Scan() {
				if what, id, _ := strings.Cut(lines.Text(), " "); what == "leave" {
					delete(inside, id)
				} else {
					inside[id] = true
					entered++
					if len(inside) > 5 {
						return fmt.Errorf("inside: %v", inside)
					}
				}
			}
			return nil
		}).Result())
	}
	var workers []child
	for i := range 10 {
		workers = append(workers, spawn(w, "permit", out, w.Server.Addr, fmt.Sprint(i)))
		awaitEntries(min(i+1, 5))
	}
	workers[0].kill()
	fmt.Fprintln(out, "leave 0")
	awaitEntries(7)
	w.Until("the other three wait", func() bool { return len(n.State("pool").Waiters) == 3 })
	finish(w, workers[1])
	w.Assert(len(n.State("pool").Holders) == 5 && len(n.State("pool").Waiters) == 3, "after the stale unlocks: %v", n.State("pool"))
	finish(w, workers[2:]...)
	awaitEntries(10)

	w.Must(n.Semaphore("pool", 5).TryAcquire(background, 5))
	w.Taken(n.Semaphore("pool", 5))
}

const accounts = 5

// transferWorker makes random transfers on four goroutines, reading and then writing.
func transferWorker(addrs []string) {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs})
	n := &locktest.Node{Client: interlock.New(rdb, longTTL)}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 25 {
				pair := rand.Perm(accounts)
				from, to := fmt.Sprint("account:", pair[0]), fmt.Sprint("account:", pair[1])
				both := interlock.All(locktest.Kinds[pair[0]%4].Make(n, from), locktest.Kinds[pair[1]%4].Make(n, to))
				fatal(both.WithLock(background, func(ctx context.Context) error {
					a, errA := rdb.Get(ctx, from).Int()
					b, errB := rdb.Get(ctx, to).Int()
					amount := rand.N(a + 1)
					return errors.Join(errA, errB, rdb.Set(ctx, from, a-amount, 0).Err(), rdb.Set(ctx, to, b+amount, 0).Err())
				}))
			}
		})
	}
	wg.Wait()
	fatal(n.Close())
}

func TestTransfersAmongProcesses(t *testing.T) {
	locktest.OnlyIfLong(t)
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, false)
	n := locktest.ClusterNode(w, c)
	for i := range accounts {
		w.OK(n.Redis.Set(background, fmt.Sprint("account:", i), 1000, 0).Err())
	}
	var workers []child
	for range 4 {
		workers = append(workers, spawn(w, "teller", os.Stdout, c.Addrs()...))
	}
	finish(w, workers...)

	total, moved := 0, false
	for i := range accounts {
		balance, err := n.Redis.Get(background, fmt.Sprint("account:", i)).Int()
		w.OK(err)
		total, moved = total+balance, moved || balance != 1000
	}
	w.Assert(total == 1000*accounts && moved, "the total is %d", total)
	w.Assert(len(n.Names("*")) == 0, "stray holds: %v", n.Names("*"))
}
