//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func init() { roles["chaos"] = chaosWorker }

var turn, priority = interlock.WithTurn(50 * ms), interlock.WithPriority(200 * ms)

var chaosNames = []string{"mutex", "queue", "semaphore", "capped", "rwmutex", "majority", "once", "election"}

// A jobRunner is one goroutine of a chaos worker.
type jobRunner struct {
	*interlock.Client
	servers []*interlock.Client
	random  *rand.Rand
}

// chaosWorker does random jobs until its input ends, and then each job once more. It is a candidate too.
func chaosWorker(args []string) {
	seed, err := strconv.ParseUint(args[0], 10, 64)
	fatal(err)
	var clients []*interlock.Client
	for _, addr := range args[1:] {
		options := &redis.Options{Addr: addr}
		locktest.ClientConfigs[seed%4].Tune(options)
		clients = append(clients, interlock.New(redis.NewClient(options), interlock.WithTTL(chaosTTL)))
	}
	chaosCtx, endChaos := context.WithCancel(background)
	var wg sync.WaitGroup
	wg.Go(func() { takePart(chaosCtx, clients[0].Election("election"), seed) })
	for i := range uint64(3) {
		d := &jobRunner{clients[0], clients, rand.New(rand.NewPCG(seed, i))}
		wg.Go(func() {
			jobs := d.jobs()
			for chaosCtx.Err() == nil {
				ctx, cancel := context.WithTimeout(chaosCtx, time.Duration(1+d.random.IntN(1000))*ms)
				exitIfUnexpected(jobs[d.random.IntN(len(jobs))](ctx))
				cancel()
			}
			// Otherwise all goroutines would queue for the same lock at the same time.
			d.random.Shuffle(len(jobs), func(a, b int) { jobs[a], jobs[b] = jobs[b], jobs[a] })
			for _, job := range jobs {
				for err := job(background); err != nil; err = job(background) {
					exitIfUnexpected(err)
				}
			}
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	endChaos()
	wg.Wait()
	for _, c := range clients {
		fatal(c.Close())
	}
}

// exitIfUnexpected ends the worker on an error that no fault explains.
func exitIfUnexpected(err error) {
	var scriptErr redis.Error
	if errors.Is(err, interlock.ErrInvalid) || errors.Is(err, interlock.ErrWrongKey) || errors.Is(err, interlock.ErrClosed) || errors.As(err, &scriptErr) {
		log.Fatal(err)
	}
}

func (d *jobRunner) jobs() []func(context.Context) error {
	const write, read = interlock.ModeExclusive, interlock.ModeRead
	simple := func(l interlock.Locker, mode interlock.Mode) func(context.Context) error {
		return func(ctx context.Context) error {
			return l.WithLock(ctx, func(ctx context.Context) error { return d.work(interlock.FromContext(ctx), mode, 0) })
		}
	}
	var voters []interlock.Locker
	for _, server := range d.servers {
		voters = append(voters, server.Mutex("majority"))
	}
	return []func(context.Context) error{
		simple(d.Mutex("mutex"), write),
		simple(d.Mutex("mutex", interlock.WithMinHold(10*ms), interlock.WithMaxHold(100*ms)), write),
		simple(d.Queue("queue"), write),
		simple(d.RWMutex("rwmutex"), write),
		simple(d.RWMutex("rwmutex").RLocker(), read),
		simple(interlock.Majority(voters...), write),
		simple(d.Mutex("mutex", turn), write),
		simple(d.Queue("queue", priority), write),
		simple(d.RWMutex("rwmutex", turn).RLocker(), read),
		simple(d.RWMutex("rwmutex", priority).RLocker(), read),
		d.permits(d.Semaphore("semaphore", chaosCapacity)),
		d.permits(d.Semaphore("semaphore", chaosCapacity, priority)),
		d.permits(d.Semaphore("capped", 1000)), // Only the capacity from SetCapacity limits these.
		d.upgrade, d.both, d.reenter, d.handOver, d.burst, d.setCapacity, d.once, d.tick,
	}
}

// work records that a lease is live, and writes to the store without checking again.
func (d *jobRunner) work(lease *interlock.Lease, mode interlock.Mode, permits int64) error {
	liveInterval := fmt.Sprint(lease.Name(), " ", mode, " ", permits, lease.Fence(), time.Now().UnixMicro())
	steps := 2
	if d.random.IntN(50) == 0 {
		steps = 100 // This needs renewals.
	}
	for range steps {
		now := time.Now().UnixMicro()
		if err := lease.Err(); err != nil {
			return err
		}
		fmt.Println("live", liveInterval, now)
		time.Sleep(time.Duration(d.random.IntN(10)) * ms)
		if mode == interlock.ModeExclusive && lease.Fence() != 0 {
			fmt.Println("write", liveInterval, now)
		}
	}
	return nil
}

func (d *jobRunner) permits(s *interlock.Semaphore) func(context.Context) error {
	return func(ctx context.Context) error {
		n := 1 + d.random.Int64N(chaosCapacity)
		return s.WithPermits(ctx, n, func(ctx context.Context) error {
			return d.work(interlock.FromContext(ctx), interlock.ModePermits, n)
		})
	}
}

// burst makes sure that turns have several leases.
func (d *jobRunner) burst(ctx context.Context) (err error) {
	for i := 0; i < 4 && err == nil; i++ {
		err = d.Mutex("mutex", turn).WithLock(ctx, func(ctx context.Context) error {
			return d.work(interlock.FromContext(ctx), interlock.ModeExclusive, 0)
		})
	}
	return err
}

func (d *jobRunner) setCapacity(ctx context.Context) error {
	switch d.random.IntN(3) {
	case 0:
		return d.SetCapacity(ctx, "capped", 1+d.random.Int64N(chaosCapacity), chaosKeep)
	case 1:
		return d.SetCapacity(ctx, "semaphore", d.random.Int64N(chaosCapacity+1), 200*ms)
	}
	return d.ResetCapacity(ctx, "semaphore")
}

// once runs work whose record soon expires, or is forgotten.
func (d *jobRunner) once(ctx context.Context) error {
	once := d.Once("once", time.Duration(10+100*d.random.IntN(2))*ms)
	if d.random.IntN(4) == 0 {
		return once.Forget(ctx)
	}
	_, _, err := once.Do(ctx, func(ctx context.Context) ([]byte, error) {
		return nil, d.work(interlock.FromContext(ctx), interlock.ModeExclusive, 0)
	})
	return err
}

// tick runs work whose record outlasts the test.
func (d *jobRunner) tick(ctx context.Context) error {
	return doTick(ctx, d.Client, time.Now().Unix(), func() { time.Sleep(time.Duration(d.random.IntN(100)) * ms) })
}

func (d *jobRunner) upgrade(ctx context.Context) error {
	rw := d.RWMutex("rwmutex")
	return rw.WithRLock(ctx, func(ctx context.Context) error {
		lease := interlock.FromContext(ctx)
		err := rw.Upgrade(ctx, lease)
		if err == nil {
			err = errors.Join(d.work(lease, interlock.ModeExclusive, 0), rw.Downgrade(context.WithoutCancel(ctx), lease))
		}
		return errors.Join(err, d.work(lease, interlock.ModeRead, 0))
	})
}

func (d *jobRunner) both(ctx context.Context) error {
	return interlock.All(d.Queue("queue"), d.Mutex("mutex")).WithLock(ctx, func(ctx context.Context) error {
		return d.work(interlock.FromContext(ctx).Parts()[d.random.IntN(2)], interlock.ModeExclusive, 0)
	})
}

func (d *jobRunner) reenter(ctx context.Context) error {
	mutex := d.Mutex("mutex", interlock.WithReentry(interlock.ReentryExtend))
	return mutex.WithLock(ctx, func(ctx context.Context) error {
		return errors.Join(mutex.WithLock(ctx, noWork), d.work(interlock.FromContext(ctx), interlock.ModeExclusive, 0))
	})
}

func (d *jobRunner) handOver(ctx context.Context) error {
	lease, err := d.Queue("queue").Lock(ctx)
	if err != nil {
		return err
	}
	handle, err := lease.Detach(ctx)
	if err != nil {
		return errors.Join(err, lease.Unlock(ctx))
	}
	if lease, err = d.Resume(context.WithoutCancel(ctx), handle); err != nil {
		return err
	}
	return errors.Join(d.work(lease, interlock.ModeExclusive, 0), lease.Unlock(ctx))
}
