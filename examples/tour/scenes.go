package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock"
)

const ms = time.Millisecond

// busy returns work that takes d, unless the lock is lost first.
func busy(d time.Duration) func(context.Context, *actor) error {
	return func(ctx context.Context, _ *actor) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func twoBuyers(s *stage) string {
	var stock, sales atomic.Int32
	stock.Store(1)
	for _, name := range []string{"buyer 1", "buyer 2"} {
		s.enter(name, func(a *actor) interlock.Locker { return a.Mutex("book") }, func(ctx context.Context, a *actor) error {
			inStock := stock.Load()
			err := busy(100*ms)(ctx, a) // Without the lock, both would have read 1 by now.
			a.note = "sold out"
			if err == nil && inStock > 0 {
				stock.Store(inStock - 1)
				sales.Add(1)
				a.note = "bought it"
			}
			return err
		})
	}
	s.end(1)
	s.require(sales.Load() == 1, "%d sales", sales.Load())
	return "one copy, one sale"
}

func inOrder(s *stage) string {
	for i := range 5 {
		s.enter(fmt.Sprint("client ", i+1), func(a *actor) interlock.Locker { return a.Queue("counter") }, busy(70*ms))
		time.Sleep(15 * ms)
	}
	s.end(1)
	for i, a := range s.actors[1:] {
		s.require(a.entered.After(s.actors[i].entered), "%s overtook %s", a.name, s.actors[i].name)
	}
	return "first come, first served"
}

func permits(s *stage) string {
	for i := range 10 {
		ttl := 15 * time.Second
		work := busy(500 * ms)
		if i == 1 {
			ttl = 600 * ms
			work = func(_ context.Context, a *actor) error {
				time.Sleep(50 * ms)
				a.note = "died without releasing"
				a.disconnect()
				return nil
			}
		}
		pool := func(a *actor) interlock.Locker { return a.Semaphore("pool", 5, interlock.WithTTL(ttl)) }
		s.enter(fmt.Sprint("worker ", i+1), pool, work)
	}
	return fmt.Sprintf("at most %d at work, and all were served", s.end(5))
}

func readersAndWriter(s *stage) string {
	read := func(a *actor) interlock.Locker { return a.RWMutex("page").RLocker() }
	s.enter("reader 1", read, busy(150*ms))
	s.enter("reader 2", read, busy(200*ms))
	writer := s.enter("writer", func(a *actor) interlock.Locker { return a.RWMutex("page") }, busy(100*ms))
	late := s.enter("reader 3", read, busy(100*ms))
	s.enter("reader 4", read, busy(100*ms))
	s.end(2)
	s.require(len(s.concurrentWith(writer)) == 1, "the writer entered beside a reader")
	for _, a := range s.actors[3:] {
		s.require(a.entered.After(writer.left), "%s did not wait for the writer", a.name)
	}
	late.note = "came after the writer"
	return "readers share, the writer is alone, and later readers do not starve it"
}

func longJob(s *stage) string {
	report := func(a *actor) interlock.Locker {
		// With renewal, which is the default, the job would not have to do this.
		return a.Mutex("report", interlock.WithTTL(time.Second), interlock.WithRenewal(false))
	}
	job := s.enter("job", report, func(ctx context.Context, a *actor) error {
		for step := range 4 {
			if err := errors.Join(interlock.FromContext(ctx).Extend(ctx, 2*time.Second), busy(350*ms)(ctx, a)); err != nil {
				return err
			}
			a.note = fmt.Sprintf("extended %d times", step+1)
		}
		return nil
	})
	s.enter("rival", report, busy(80*ms))
	s.end(1)
	return fmt.Sprint("it kept the lock for ", job.left.Sub(job.entered).Round(10*ms))
}

func cutOff(s *stage) string {
	ledger := func(a *actor) interlock.Locker { return a.Mutex("ledger", interlock.WithTTL(900*ms)) }
	holder := s.enter("holder", ledger, func(ctx context.Context, a *actor) error {
		time.Sleep(100 * ms)
		a.note = "stopped: lease lost"
		a.disconnect()
		return busy(10*time.Second)(ctx, a)
	})
	rival := s.enter("rival", func(a *actor) interlock.Locker { return a.Mutex("ledger") }, busy(150*ms))
	s.end(1)
	s.require(errors.Is(holder.err, interlock.ErrLeaseLost), "the holder got %v, and not ErrLeaseLost", holder.err)
	return fmt.Sprintf("the holder stopped %v before the rival began", rival.entered.Sub(holder.left).Round(ms))
}

func pausedWriter(s *stage) string {
	key := s.prefix + "balance"
	// add reads the balance, waits, and writes it. Both go through the lease.
	add := func(amount int, wait func()) func(context.Context, *actor) error {
		return func(ctx context.Context, a *actor) error {
			lease := interlock.FromContext(ctx)
			balance, err := lease.Do(ctx, "INCRBY", key, 0).Int64() // This reads a missing key as 0.
			if err != nil {
				return err
			}
			wait()
			a.note = fmt.Sprintf("read %d, wrote %d", balance, balance+int64(amount))
			err = lease.Do(context.WithoutCancel(ctx), "SET", key, balance+int64(amount), "EX", 60).Err()
			if errors.Is(err, interlock.ErrLeaseLost) {
				a.note = fmt.Sprintf("read %d, was paused, and its write was refused", balance)
			}
			return err
		}
	}
	// A paused process does not renew its lease.
	account := func(a *actor) interlock.Locker {
		return a.Mutex("account", interlock.WithTTL(time.Second), interlock.WithRenewal(false))
	}
	paused := make(chan struct{})
	wake := make(chan struct{})
	sleeper := s.enter("sleeper", account, func(ctx context.Context, a *actor) error {
		a.cut = time.Now()
		return add(10, func() {
			close(paused)
			<-wake
		})(ctx, a)
	})
	<-paused
	s.enter("successor", account, func(ctx context.Context, a *actor) error {
		defer close(wake)
		return errors.Join(add(1, func() {})(ctx, a), busy(150*ms)(ctx, a))
	})
	s.end(2)
	s.require(errors.Is(sleeper.err, interlock.ErrLeaseLost), "the sleeper got %v, and not ErrLeaseLost", sleeper.err)
	rdb := connect()
	defer rdb.Close()
	balance, err := rdb.Get(context.Background(), key).Result()
	s.require(balance == "1", "the balance is %q (%v)", balance, err)
	return "the late write did not overwrite the successor's"
}
