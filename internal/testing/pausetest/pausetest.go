// Package pausetest counts lost updates. Real processes add 1 to balances by reading and then
// writing under a lock, while they are stopped past their leases, their requests are delayed, and
// their locks are broken. The store counts the writes that it accepts, and the balances must equal that count.
package pausetest

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

const (
	// TTL is that of every lease.
	TTL = 200 * time.Millisecond
	// Accounts is the number of balances, each with its own lock.
	Accounts = 24

	processes      = 4
	goroutines     = 8 // in each process
	workerVariable = "INTERLOCK_PAUSE_WORKER"
)

// A Worker connects to the servers that config names. The function that it returns takes the lock
// of an account, reads, calls [Think], writes and unlocks. It reports whether the lease was lost.
type Worker func(config string) (add func(account int) (lost bool))

// Main runs a worker for good, if [Run] has started this process as one. Otherwise it returns.
func Main(workers map[string]Worker) {
	kind, config, isWorker := strings.Cut(os.Getenv(workerVariable), "\n")
	if !isWorker {
		return
	}
	logging.Disable()
	add := workers[kind](config)
	for range goroutines {
		go func() {
			for {
				if add(rand.N(Accounts)) {
					fmt.Println("lost")
				}
			}
		}()
	}
	select {}
}

// Think is the time between the read and the write.
func Think() { time.Sleep(rand.N(20 * time.Millisecond)) }

// Dial returns a connection that delays one request in 200, by up to two TTLs.
func Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return slowConn{conn}, nil
}

type slowConn struct{ net.Conn }

func (c slowConn) Write(data []byte) (int, error) {
	if rand.N(200) == 0 {
		time.Sleep(rand.N(2 * TTL))
	}
	return c.Conn.Write(data)
}

// Run starts this program as workers of a kind, and causes faults until they have lost at
// least that many leases. It then kills them, and returns how many were lost.
func Run(t redistest.T, kind, config string, leases int, breakLock func(account int)) int {
	t.Helper()
	var lost, exited atomic.Int64
	var running sync.WaitGroup
	defer running.Wait()
	for range processes {
		worker := exec.Command(os.Args[0])
		worker.Env = append(os.Environ(), workerVariable+"="+kind+"\n"+config)
		worker.Stderr = os.Stderr
		redistest.DieWithParent(worker)
		out, err := worker.StdoutPipe()
		if err == nil {
			err = worker.Start()
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
		defer func() { _ = worker.Process.Kill() }()
		running.Go(func() {
			// A worker prints a line for each lease that it has lost.
			for lines := bufio.NewScanner(out); lines.Scan(); {
				lost.Add(1)
			}
			_ = worker.Wait() // It ends by being killed.
			exited.Add(1)
		})
		running.Go(func() { pauseRepeatedly(worker.Process) })
	}
	deadline := time.Now().Add(5 * redistest.WaitLimit)
	for lost.Load() < int64(leases) {
		if exited.Load() > 0 || time.Now().After(deadline) {
			t.Fatalf("%d leases were lost, and %d workers have exited", lost.Load(), exited.Load())
		}
		breakLock(rand.N(Accounts))
		time.Sleep(TTL / 2)
	}
	return int(lost.Load())
}

// pauseRepeatedly returns when the process has ended.
func pauseRepeatedly(p *os.Process) {
	for {
		time.Sleep(TTL/2 + rand.N(TTL))
		if loadtest.Freeze(p, TTL+rand.N(TTL/2)) != nil {
			return
		}
	}
}
