package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock"
)

// In these examples rdb is a go-redis client, as from redis.NewClient.

func Example() {
	locks := interlock.New(rdb)
	defer locks.Close()

	err := locks.Mutex("invoice:42").WithLock(context.Background(), func(ctx context.Context) error {
		fmt.Println("holding", interlock.FromContext(ctx).Name())
		return nil
	})
	fmt.Println(err)
	// Output:
	// holding invoice:42
	// <nil>
}

func ExampleMutex() {
	locks := interlock.New(rdb, interlock.WithOwner("web-1"))
	defer locks.Close()
	ctx, mutex := context.Background(), locks.Mutex("report")

	lease, err := mutex.Lock(ctx)
	if err != nil {
		return
	}
	defer lease.Unlock(ctx)

	_, err = mutex.TryLock(ctx)
	fmt.Println(errors.Is(err, interlock.ErrLocked), err)
	// Output: true interlock: acquire "report": locked by "web-1"
}

func ExampleQueue() {
	locks := interlock.New(rdb)
	defer locks.Close()

	// Wait in the queue for up to a minute, behind at most 100 others.
	printer := locks.Queue("printer", interlock.WithMaxWait(time.Minute), interlock.WithMaxWaiters(100))
	_ = printer.WithLock(context.Background(), func(context.Context) error {
		fmt.Println("my turn")
		return nil
	})
	// Output: my turn
}

func ExampleSemaphore() {
	locks := interlock.New(rdb)
	defer locks.Close()
	ctx, memory := context.Background(), locks.Semaphore("gigabytes", 16)

	for _, need := range []int64{10, 8, 6} {
		_, err := memory.TryAcquire(ctx, need)
		fmt.Println(need, err == nil)
	}
	// Output:
	// 10 true
	// 8 false
	// 6 true
}

func ExampleOnce() {
	locks := interlock.New(rdb)
	defer locks.Close()
	ctx, price := context.Background(), locks.Once("price:42", time.Minute)

	for range 2 {
		result, ran, err := price.Do(ctx, func(context.Context) ([]byte, error) { return []byte("9.99"), nil })
		fmt.Println(string(result), ran, err)
	}
	fmt.Println(price.Forget(ctx))
	// Output:
	// 9.99 true <nil>
	// 9.99 false <nil>
	// <nil>
}

func ExampleElection() {
	locks := interlock.New(rdb)
	defer locks.Close()
	election := locks.Election("scheduler")

	// A leader usually works until its context ends. This one resigns by returning.
	err := election.Run(context.Background(), "web-1:8080", func(ctx context.Context) error {
		leader, err := election.Leader(ctx) // Any process may ask.
		fmt.Println(leader.Value, election.IsLeader(ctx) == nil)
		return err
	})
	fmt.Println(err)
	// Output:
	// web-1:8080 true
	// <nil>
}

func ExampleClient_SetCapacity() {
	locks := interlock.New(rdb)
	defer locks.Close()
	ctx, exports := context.Background(), locks.Semaphore("exports", 5)

	_ = locks.SetCapacity(ctx, "exports", 0, time.Hour) // Pause for an hour.
	_, err := exports.TryLock(ctx)
	fmt.Println(errors.Is(err, interlock.ErrLocked))

	_ = locks.ResetCapacity(ctx, "exports")
	_, err = exports.TryLock(ctx)
	fmt.Println(err)
	// Output:
	// true
	// <nil>
}

func ExampleNeverRan() {
	locks := interlock.New(rdb, interlock.WithMaxWait(0))
	defer locks.Close()

	err := locks.Mutex("import").WithLock(context.Background(), func(context.Context) error {
		err := locks.Mutex("import").WithLock(context.Background(), func(context.Context) error { return nil })
		fmt.Println("inner:", interlock.NeverRan(err))
		return err
	})
	fmt.Println("outer:", interlock.NeverRan(err))
	// Output:
	// inner: true
	// outer: false
}

func ExampleRWMutex_Upgrade() {
	locks := interlock.New(rdb)
	defer locks.Close()
	rw := locks.RWMutex("page")

	_ = rw.WithRLock(context.Background(), func(ctx context.Context) error {
		lease := interlock.FromContext(ctx)
		reading := lease.Fence()
		if err := rw.Upgrade(ctx, lease); err != nil {
			return err
		}
		fmt.Println("writing under a new fence:", lease.Fence() > reading)
		return rw.Downgrade(ctx, lease)
	})
	// Output: writing under a new fence: true
}

func ExampleLease_Extend() {
	locks := interlock.New(rdb)
	defer locks.Close()

	_ = locks.Mutex("migration").WithLock(context.Background(), func(ctx context.Context) error {
		// The next step cannot be interrupted, so make the lease outlast it even if Redis is lost.
		lease := interlock.FromContext(ctx)
		if err := lease.Extend(ctx, time.Hour); err != nil {
			return err
		}
		fmt.Println(time.Until(lease.Deadline()) > 59*time.Minute)
		return nil
	})
	// Output: true
}

func ExampleLease_Detach() {
	ctx := context.Background()
	web, worker := interlock.New(rdb), interlock.New(rdb)
	defer web.Close()
	defer worker.Close()

	// The TTL is how long the handle stays good.
	lease, err := web.Mutex("order:7", interlock.WithTTL(5*time.Minute)).Lock(ctx)
	if err != nil {
		return
	}
	defer lease.Unlock(ctx) // This does nothing once the lease is detached.
	handle, err := lease.Detach(ctx)
	if err != nil {
		return
	}

	resumed, err := worker.Resume(ctx, handle)
	if err != nil {
		return
	}
	defer resumed.Unlock(ctx)
	_, err = worker.Resume(ctx, handle)
	fmt.Println(resumed.Fence() == lease.Fence(), errors.Is(err, interlock.ErrLeaseLost))
	// Output: true true
}

func ExampleAll() {
	locks := interlock.New(rdb)
	defer locks.Close()

	both := interlock.All(locks.Mutex("account:bob"), locks.Mutex("account:alice"))
	_ = both.WithLock(context.Background(), func(ctx context.Context) error {
		for _, part := range interlock.FromContext(ctx).Parts() {
			fmt.Println(part.Name())
		}
		return nil
	})
	// Output:
	// account:alice
	// account:bob
}

func ExampleMajority() {
	var votes []interlock.Locker
	for _, rdb := range independentServers {
		locks := interlock.New(rdb)
		defer locks.Close()
		votes = append(votes, locks.Mutex("billing"))
	}
	_ = interlock.Majority(votes...).WithLock(context.Background(), func(ctx context.Context) error {
		fmt.Println("at least two of three:", len(interlock.FromContext(ctx).Parts()) >= 2)
		return nil
	})
	// Output: at least two of three: true
}

func ExampleWithReentry() {
	locks := interlock.New(rdb)
	defer locks.Close()

	_ = locks.Mutex("cart").WithLock(context.Background(), func(ctx context.Context) error {
		_, err := locks.Mutex("cart").Lock(ctx)
		fmt.Println(errors.Is(err, interlock.ErrDeadlock))

		return locks.Mutex("cart", interlock.WithReentry(interlock.ReentryShare)).WithLock(ctx, func(context.Context) error {
			fmt.Println("shared")
			return nil
		})
	})
	// Output:
	// true
	// shared
}

func ExampleSyncLocker() {
	locks := interlock.New(rdb)
	defer locks.Close()

	mu := interlock.SyncLocker(locks.Mutex("legacy"), func(err error) { fmt.Println("trouble:", err) })
	mu.Lock()
	defer mu.Unlock()
	fmt.Println("locked")
	// Output: locked
}

func ExampleClient_Break() {
	locks := interlock.New(rdb, interlock.WithOwner("web-1"))
	defer locks.Close()
	ctx := context.Background()
	lease, err := locks.Mutex("stuck").Lock(ctx)
	if err != nil {
		return
	}

	state, _ := locks.Inspect(ctx, "stuck")
	for _, holder := range state.Holders {
		broken, _ := locks.Break(ctx, "stuck", holder.Fence)
		fmt.Println(holder.Owner, holder.Mode, broken)
	}
	fmt.Println(context.Cause(lease.Context()))
	// Output:
	// web-1 exclusive true
	// interlock: "stuck": lease lost: it was broken
}
