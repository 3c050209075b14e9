package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxProbes, maxRounds = 24, 16
	minProbeTimeout      = 100 * time.Millisecond
)

// A probe is a write that changes nothing: a former primary refuses it.
type probe struct{ *redis.IntCmd }

// NoRetry is how go-redis asks.
func (probe) NoRetry() bool { return true }

// sweep gets the pool's idle connections tested before the lane sends more. Silence or
// READONLY on one condemns the others too: a balancer has forgotten them all, or they all lead
// to a former primary. Met one copy at a time, they would take longer than a lease lasts.
func (ln *lane) sweep(key string, now time.Time) {
	node := ln.transport.single
	if ln.node != nil {
		node = ln.node
	}
	if node == nil || ln.sweeping || now.Sub(ln.swept) < minProbeTimeout {
		return
	}
	ln.sweeping = true
	timeout := max(min(ln.trip.usual(), ln.trip.timeout()), minProbeTimeout)
	if !ln.trip.measured {
		timeout = firstTimeout
	}
	go func() {
		client := node.WithTimeout(timeout)
		// The pool may refill itself, and the lane is waiting. So the rounds are for those that are idle now.
		for range min(int(client.PoolStats().IdleConns)/maxProbes+2, maxRounds) {
			if !probeIdle(client, key, timeout) {
				break
			}
		}
		ln.transport.mu.Lock()
		defer ln.transport.mu.Unlock()
		ln.sweeping, ln.swept = false, time.Now()
		ln.dispatch(ln.swept)
	}()
}

// probeIdle sends a probe for each idle connection, all at once, and reports whether
// any failed. go-redis closes a connection that times out or answers READONLY.
func probeIdle(client *redis.Client, key string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var failed atomic.Bool
	var probes sync.WaitGroup
	launch := func(count uint32, send func(probe) error) {
		for range min(count, maxProbes) {
			probes.Go(func() {
				err := send(probe{redis.NewIntCmd(ctx, "zrem", key, "#interlock probe")})
				if err != nil && (!isReply(err) || isReadOnly(err)) {
					failed.Store(true)
				}
			})
		}
	}
	stats := client.PoolStats()
	launch(stats.IdleConns, func(p probe) error { return client.Process(ctx, p) })
	if stats.PipelineStats != nil {
		launch(stats.PipelineStats.IdleConns, func(p probe) error {
			_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Process(ctx, p) })
			return err
		})
	}
	probes.Wait()
	return failed.Load()
}
