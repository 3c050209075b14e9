package interlock

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/interlock/interlock/internal/wire"
)

const maxPartitions = 4096

// Partitions spreads the numbers 0 to n-1 over whichever workers are running, so that each shard,
// tenant or stream has one owner at a time. It is safe for concurrent use.
type Partitions struct {
	// lock has the options of each partition's lock. Its name is that of the Partitions.
	lock lock
	n    int
}

// Partitions returns the n partitions of that name. n is from 1 to 4,096, and the name has up to 1,016 bytes.
// Partition 7 of "orders" is the [Mutex] "orders:7". The workers find each other through a read lock on "orders:members".
//
// Options apply to the partitions' locks. The TTL is how long a dead worker keeps its partitions, and [WithStopTime] gives
// work time to stop after a loss. With [WithMaxHold], or with renewal off, work is stopped at the end of its lease and called again.
// [WithMaxWait], [WithMaxWaiters], [WithMinHold] and [WithTurn] have no effect, and a partition is never shared through re-entry.
func (c *Client) Partitions(name string, n int, opts ...Option) *Partitions {
	p := &Partitions{n: n}
	k := &p.lock
	k.init(c, name, ModeExclusive, opts)
	k.invalid = cmp.Or(
		checkCount("length of the name in bytes", int64(len(name)), 1, int64(maxName-len(membersSuffix))),
		checkCount("number of partitions", int64(n), 1, maxPartitions),
		k.invalid,
	)
	// These may be the client's defaults. Each would keep a partition from its next owner.
	k.maxWait = Forever
	k.maxWaiters = wire.DefaultLimit
	k.minHold = 0
	if k.reentry != ReentryWait {
		k.reentry = ReentryFail
	}
	return p
}

func (p *Partitions) nameOf(partition int) string { return p.lock.name + ":" + strconv.Itoa(partition) }

func (p *Partitions) lockOf(partition int) *lock {
	k := p.lock
	k.name = p.nameOf(partition)
	k.key = k.client.prefix + k.name
	k.prepare(0)
	return &k
}

// Run is one worker. It calls work on a goroutine for each partition that it owns, under that partition's lock. So [Fence]
// and [Lease.Do] work there, with the lease from [FromContext]. Several calls of Run, also on one value, are several workers.
//
// work should run until its context ends. That happens when the partition goes to another worker, when its lease is lost, or when
// Run is about to return. What work then returns is ignored. The lock is kept until it has returned, so work that is slow
// to stop delays the next owner of its own partition, and no other. Exclusion rests on those locks alone.
//
// When the workers stop changing, their shares differ by at most one, and nothing moves. A join moves only the
// partitions that the new worker gets, and a leave at most twice as many as the worker had. A join is acted on within 2 s.
// A worker keeps a partition until the next owner waits for it, so the partition is without an owner for only a few round trips. After
// Run has returned, its partitions have new owners within 2 s. After a crash that takes the TTL, any stop time, and 2 s.
//
// Workers may disagree about n, as during a deployment. They still exclude each other, and each partition
// goes to a worker that knows of it. Shares are even again once the workers agree.
//
// While Redis is down, Run keeps trying. It returns ctx's error when ctx ends, work's error (even nil) when work returns by itself,
// or a permanent error such as [ErrClosed]. It first stops all its partitions, waits for them, and releases everything.
// A panic in work stops them too. Run then panics with an error that has the value and the stack of that panic.
func (p *Partitions) Run(ctx context.Context, work func(ctx context.Context, partition int) error) error {
	invalid := p.lock.invalid
	if work == nil {
		invalid = errNilFunction
	}
	if err := p.lock.client.check(ctx, invalid); err != nil {
		if ctx != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return ctx.Err()
		}
		return named(p.lock.name, err)
	}

	running, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &worker{
		partitions: p,
		work:       work,
		membership: newMembership(p),
		terms:      map[int]*term{},
		termEnded:  make(chan struct{}, 1),
		cancel:     cancel,
	}
	w.run(running)

	if w.panicked != nil {
		panic(w.panicked)
	}
	if w.stopped {
		return w.result
	}
	return ctx.Err()
}
