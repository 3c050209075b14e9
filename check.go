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
	// Topic is grace, eviction, commands, pubsub, persistence, replicas, clock, latency or server.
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
// hands over, renews and releases a scratch lock in each mode. It also makes sure that every key has a server,
// and that an address always leads to the same one. For that it opens 64 short connections to each address,
// eight at a time, with the client's dialer and credentials but without its hooks.
//
// The topics grace and eviction say whether the protection of [WithGracePeriod] works, and if not, why.
// Check itself does not wait for a grace period, and finds the same during one.
//
// It leaves no key and changes no setting, and the client's observers see nothing of it.
// On a healthy server nearby it takes under a second. It gives up after a minute, which round trips of 2 s use up.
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
	slices.SortStableFunc(findings, compareFindings)
	return findings, nil
}

func compareFindings(a, b Finding) int {
	switch {
	case a.Level != b.Level:
		return cmp.Compare(b.Level, a.Level)
	case a.Topic != b.Topic:
		return cmp.Compare(a.Topic, b.Topic)
	}
	return cmp.Compare(a.Server, b.Server)
}

const checkTimeout = time.Minute

func (c *Client) checkServers(ctx context.Context) ([]Finding, error) {
	if err := c.Mutex("check").invalid; err != nil { // This validates the client's default options.
		return nil, err
	}
	servers, err := c.primariesToCheck(ctx)
	if redis.IsPermissionError(err) {
		message := fmt.Sprintf("The Cluster's nodes cannot be found (%v), so lock calls fail. Add +cluster|slots to the user's ACL rule.", err)
		return []Finding{{Level: slog.LevelError, Topic: "commands", Message: message}}, nil
	}
	if err != nil {
		return nil, err
	}
	if len(servers) == 0 {
		return exportFindings(health.WithoutPrimaries()), nil
	}
	var found []health.Finding
	if cluster := c.transport.ClusterOptions(); cluster != nil {
		found = health.ExamineCluster(ctx, cluster, servers[0].Options)
	}
	// If the slots are wrong, a scratch lock would work or fail by chance. So without keys, only the settings are read.
	if len(found) == 0 {
		if err := c.chooseScratchKeys(ctx, servers); err != nil {
			return nil, err
		}
	}

	errs := make([]error, len(servers))
	var checks sync.WaitGroup
	for i, s := range servers {
		checks.Go(func() { errs[i] = c.checkServer(ctx, s) })
	}
	checks.Wait()
	if !slices.Contains(errs, nil) { // No server could be looked at.
		return nil, errs[0]
	}
	for _, s := range servers {
		found = append(found, s.Findings...)
	}
	return exportFindings(found), nil
}

func exportFindings(found []health.Finding) []Finding {
	findings := make([]Finding, len(found))
	for i, f := range found {
		findings[i] = Finding(f)
	}
	return findings
}

// checkServer adds the findings of one primary. It returns an error if that could not be looked at.
func (c *Client) checkServer(ctx context.Context, s *health.Server) error {
	if err := s.Examine(ctx); err != nil {
		s.Add(slog.LevelError, "server", "The server cannot be used (%v), so its locks fail. Start it, or let a replica take over.", err)
		return err
	}
	if !s.CanLock() {
		return nil
	}
	if err := c.tryScratchLocks(ctx, s); err != nil {
		s.Add(slog.LevelError, "commands", "A scratch lock failed (%v), and so will others. Remove the cause, and check again.", err)
	} else {
		s.Add(slog.LevelInfo, "commands", "A lock of each mode was taken, queued for, handed over, renewed and released.")
	}
	return nil
}

// primariesToCheck returns every primary.
func (c *Client) primariesToCheck(ctx context.Context) ([]*health.Server, error) {
	newServer := func(node redis.UniversalClient, addr string, options *redis.Options) *health.Server {
		return &health.Server{
			Addr:      addr,
			Client:    c.transport.Redis(),
			Node:      node,
			Options:   options,
			InCluster: c.transport.IsCluster(),
			Prefix:    c.prefix,
			TTL:       c.defaults.ttl,
			Replicas:  c.defaults.replicas.Count,
			Grace:     c.grace,
		}
	}
	if !c.transport.IsCluster() {
		return []*health.Server{newServer(c.transport.Redis(), c.transport.Addr(nil), c.transport.Options())}, nil
	}
	primaries, err := c.transport.Primaries(ctx)
	if err != nil {
		return nil, err
	}
	var servers []*health.Server
	for _, primary := range primaries {
		node := primary.(*redis.Client)
		servers = append(servers, newServer(node, c.transport.Addr(node), node.Options()))
	}
	return servers, nil
}

// chooseScratchKeys gives each primary an unused key that the client sends to it.
func (c *Client) chooseScratchKeys(ctx context.Context, servers []*health.Server) error {
	stem := c.prefix + "check:" + wire.NewToken() + ":"
	if !c.transport.IsCluster() {
		servers[0].Key = stem
		return nil
	}
	withoutKey := map[string]*health.Server{}
	for _, s := range servers {
		withoutKey[s.Addr] = s
	}
	// Try names until one falls on each primary. 200,000 are enough to reach all 16,384 slots. A primary
	// may still get none: if the prefix has a hash tag, all names have the same slot, and so do all locks.
	for i := 0; len(withoutKey) > 0 && i < 200_000; i++ {
		key := fmt.Sprint(stem, i)
		node, err := c.transport.NodeFor(ctx, key)
		if err != nil {
			return err
		}
		if s := withoutKey[c.transport.Addr(node)]; s != nil {
			s.Key = key
			delete(withoutKey, s.Addr)
		}
	}
	return nil
}

// tryScratchLocks takes a scratch lock of each mode through its whole life. It
// uses a client of its own, so that the user's observers see none of that.
func (c *Client) tryScratchLocks(ctx context.Context, s *health.Server) error {
	queued := make(chan struct{}, 1)
	onEvent := func(_ context.Context, e Event) {
		if e.Kind == EventQueued && !e.Queued { // Only the first one of each call.
			notify(queued)
		}
	}
	scratch := New(s.Client,
		WithPrefix(c.prefix),
		WithGracePeriod(0), // No holder can come back for a scratch lock.
		WithMaxWait(10*time.Second),
		WithReplicas(c.defaults.replicas.Count, c.defaults.replicas.Timeout),
		WithObserver(onEvent))
	defer scratch.Close()

	name := strings.TrimPrefix(s.Key, c.prefix)
	exclusive := scratch.Mutex(name)
	for _, mode := range []Locker{exclusive, scratch.RWMutex(name).RLocker(), scratch.Semaphore(name, 1)} {
		lease, err := mode.TryLock(ctx)
		if err != nil {
			return err
		}
		// Two readers would not wait for each other. So the lock goes to an exclusive holder, and from that back to the mode.
		for _, next := range []Locker{exclusive, mode} {
			if lease, err = handOverScratchLock(ctx, lease, next, queued); err != nil {
				return err
			}
		}
		if err := lease.Extend(ctx, time.Second); err != nil {
			return err
		}
		if err := lease.Unlock(ctx); err != nil {
			return err
		}
	}
	return nil
}

// handOverScratchLock queues for next, and then releases the lease that is in its way. It returns the new lease.
func handOverScratchLock(ctx context.Context, lease *Lease, next Locker, queued <-chan struct{}) (*Lease, error) {
	var granted *Lease
	returned := make(chan error, 1)
	go func() {
		var err error
		granted, err = next.Lock(ctx)
		returned <- err
	}()
	select {
	case <-queued:
	case err := <-returned:
		if err == nil {
			err = errors.New("it was granted twice")
		}
		return nil, err
	}
	if err := lease.Unlock(ctx); err != nil {
		return nil, err
	}
	if err := <-returned; err != nil {
		return nil, err
	}
	return granted, nil
}
