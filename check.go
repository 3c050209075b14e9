package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/health"
	"github.com/interlock/interlock/internal/wire"
)

// A Finding is one result of [Client.Check].
type Finding struct {
	// Level is Error if a second holder is possible in normal use, or some lock call will fail. It is Warn if the server is
	// safe only until a fault, is slower than it should be, or could not be checked. It is Info for what is fine.
	Level slog.Level `json:"level"`
	// Topic is eviction, commands, pubsub, persistence, replicas, clock, latency or server.
	Topic string `json:"topic"`
	// Server is an address, or empty if that is not known.
	Server string `json:"server,omitempty"`
	// Message says what was seen, what follows from it, and what to set.
	Message string `json:"message"`
}

// Check tells whether this Redis, with this user and the client's default options, can keep the
// promises. The most serious findings come first. It returns an error only if it could not look at all.
//
// On every primary it reads INFO, tries each command that the library needs, and takes, queues for,
// hands over, renews and releases a scratch lock in each mode. It leaves no key and changes no
// setting, and the client's observers see nothing of it. On a healthy server nearby it takes under a second.
func (c *Client) Check(ctx context.Context) ([]Finding, error) {
	var findings []Finding
	err := c.interruptible(ctx, func(ctx context.Context) (err error) {
		// If the caller leaves, this goes on in the background, and so releases its locks.
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		findings, err = c.checkServers(ctx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("interlock: check: %w", err)
	}
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(b.Level, a.Level), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Server, b.Server))
	})
	return findings, nil
}

const checkTimeout = time.Minute

func (c *Client) checkServers(ctx context.Context) (findings []Finding, err error) {
	if err := c.Mutex("check").invalid; err != nil {
		return nil, err
	}
	servers, err := c.primariesToCheck(ctx)
	if redis.IsPermissionError(err) {
		return []Finding{{slog.LevelError, "commands", "",
			fmt.Sprintf("The Cluster's nodes cannot be found (%v), so lock calls fail. Add +cluster|slots to the user's ACL rule.", err)}}, nil
	} else if err != nil {
		return nil, err
	}
	errs := make([]error, len(servers))
	var checks sync.WaitGroup
	for i, s := range servers {
		checks.Go(func() {
			if errs[i] = s.Examine(ctx); errs[i] != nil {
				s.Add(slog.LevelError, "server", "The server cannot be used (%v), so its locks fail. Start it, or let a replica take over.", errs[i])
			} else if s.CanLock() {
				c.checkLocks(ctx, s)
			}
		})
	}
	checks.Wait()
	if !slices.Contains(errs, nil) {
		return nil, cmp.Or(errs...)
	}
	for _, s := range servers {
		for _, f := range s.Findings {
			findings = append(findings, Finding(f))
		}
	}
	return findings, nil
}

// primariesToCheck returns every primary, each with a scratch key of its own.
func (c *Client) primariesToCheck(ctx context.Context) (servers []*health.Server, err error) {
	rdb, key := c.transport.Redis(), c.prefix+"check:"+wire.NewToken()+":"
	newServer := func(node redis.UniversalClient, addr string) *health.Server {
		return &health.Server{Addr: addr, Client: rdb, Node: node, InCluster: c.transport.IsCluster(), TTL: c.defaults.ttl, Replicas: c.defaults.replicas.Count}
	}
	if !c.transport.IsCluster() {
		s := newServer(rdb, c.transport.Addr(nil))
		s.Key = key
		return []*health.Server{s}, nil
	}
	primaries, err := c.transport.Primaries(ctx)
	if err != nil {
		return nil, err
	}
	withoutKey := map[string]*health.Server{}
	for _, node := range primaries {
		s := newServer(node, c.transport.Addr(node.(*redis.Client)))
		servers, withoutKey[s.Addr] = append(servers, s), s
	}
	// Try names until one falls on each primary. 200,000 are enough to reach all 16,384 slots. A primary
	// may still get none: if the prefix has a hash tag, all names have the same slot, and so do all locks.
	for i := 0; len(withoutKey) > 0 && i < 200_000; i++ {
		node, err := c.transport.NodeFor(ctx, fmt.Sprint(key, i))
		if err != nil {
			return nil, err
		}
		if s := withoutKey[c.transport.Addr(node)]; s != nil {
			s.Key = fmt.Sprint(key, i)
			delete(withoutKey, s.Addr)
		}
	}
	return servers, nil
}

// checkLocks takes a scratch lock of each mode through its whole life.
func (c *Client) checkLocks(ctx context.Context, s *health.Server) {
	queued := make(chan struct{}, 1)
	scratch := New(s.Client, WithPrefix(c.prefix), WithMaxWait(10*time.Second), WithReplicas(c.defaults.replicas.Count, c.defaults.replicas.Timeout),
		WithObserver(func(_ context.Context, e Event) {
			if e.Kind == EventQueued && !e.Queued { // Only the first one of each call.
				notify(queued)
			}
		}))
	defer scratch.Close()
	// handOver queues for l, and then releases the lease that is in its way.
	handOver := func(lease *Lease, l Locker) (next *Lease, err error) {
		returned := make(chan error, 1)
		go func() {
			var err error
			next, err = l.Lock(ctx)
			returned <- err
		}()
		select {
		case <-queued:
			err = cmp.Or(lease.Unlock(ctx), <-returned)
		case err = <-returned:
			err = cmp.Or(err, errors.New("it was granted twice"))
		}
		return next, err
	}
	name := strings.TrimPrefix(s.Key, c.prefix)
	for _, l := range []Locker{scratch.Mutex(name), scratch.RWMutex(name).RLocker(), scratch.Semaphore(name, 1)} {
		lease, err := l.TryLock(ctx)
		for _, next := range []Locker{scratch.Mutex(name), l} {
			if err == nil {
				lease, err = handOver(lease, next)
			}
		}
		if err == nil {
			err = cmp.Or(lease.Extend(ctx, time.Second), lease.Unlock(ctx))
		}
		if err != nil {
			s.Add(slog.LevelError, "commands", "A scratch lock failed (%v), and so will others. Remove the cause, and check again.", err)
			return
		}
	}
	s.Add(slog.LevelInfo, "commands", "A lock of each mode was taken, queued for, handed over, renewed and released.")
}
