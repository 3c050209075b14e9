// Package interlock provides distributed locks on Redis: a [Mutex], a first-come,
// first-served [Queue], a weighted [Semaphore] and an [RWMutex]. [Once] runs a job once
// for a whole fleet, and an [Election] chooses a leader.
//
//	locks := interlock.New(rdb)
//	defer locks.Close()
//
//	err := locks.Mutex("invoice:42").WithLock(ctx, func(ctx context.Context) error {
//		return sendInvoice(ctx, 42) // ctx ends if the lock is lost
//	})
//
// # Leases
//
// A caller that has a lock has a [Lease]. It is renewed in the background for as long as the job takes,
// and expires within one TTL if its process dies. A holder that is cut off from Redis
// has its context cancelled before anyone else can be granted the lock, so work that
// watches its context stops in time. A process that is paused cannot watch anything:
// to refuse its writes, use [Lease.Do] for data in the same Redis, and a [Fence] for other stores.
//
// WithLock is the way to hold a lock for the length of a function. Lock and TryLock
// return the lease, for holds that do not fit one.
//
// # Waiting
//
// Waiters queue in Redis, and a release hands the lock straight to the next one. A
// call returns promptly when its context ends, even if Redis hangs, and cleans up
// after itself. A failure to acquire is an [*AcquireError], and matches [ErrLocked]
// only if Redis said that others have the lock. [NeverRan] tells it from a failure of the work.
// [WithPriority] gives a call a head start, and [WithTurn] speeds up a very hot lock.
//
// # Beyond one lock
//
// [All] takes several locks without deadlock, [Any] one lock of a pool, and [Majority] one lock on independent
// servers. [Partitions] spreads shards over workers. [Reentry] says what a nested call does. [Lease.Detach] and [Client.Resume]
// move a hold to another process. [Client.Inspect], [Client.List] and [Client.Deadlocks]
// show holds, and [Client.Break] ends one. Package interlocktest helps to test code
// that uses locks.
//
// Holders keep their locks through a restart, a failover and eviction: see [WithGracePeriod].
// docs/guarantees.md in the repository has the limits of that, and [Client.Check] finds unsafe settings.
package interlock
