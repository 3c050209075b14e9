package transport

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxProbes       = 24 // at once, in each pool
	maxRounds       = 16
	minProbeTimeout = 100 * time.Millisecond
)

// A probe is a write that changes nothing: a former primary refuses it.
type probe struct{ *redis.IntCmd }

// NoRetry tells go-redis to send the command at most once.
func (probe) NoRetry() bool { return true }

// probePool tests the pool's idle connections before the lane sends more. After a timeout or a READONLY
// error, the other connections are probably bad too: a load balancer has dropped them all, or they all lead
// to a former primary. Finding that out one attempt at a time would take longer than a lease lasts.
func (ln *lane) probePool(key string, now time.Time) {
	node := ln.client()
	if node == nil || ln.probing || now.Sub(ln.lastProbe) < minProbeTimeout {
		return
	}
	ln.probing = true
	timeout := max(min(ln.rtt.usual(), ln.rtt.timeout()), minProbeTimeout)
	if !ln.rtt.measured {
		timeout = firstTimeout
	}
	go func() {
		client := node.WithTimeout(timeout)
		// The pool may refill itself, and the lane is waiting. So there are only enough rounds for the connections that are idle now.
		for range min(int(client.PoolStats().IdleConns)/maxProbes+2, maxRounds) {
			if !probeIdle(client, key, timeout) {
				break
			}
		}
		ln.transport.locked(func(now time.Time) {
			ln.probing = false
			ln.lastProbe = now
			ln.dispatch(now)
		})
	}()
}

// probeIdle sends a probe for each idle connection, all at once, and reports whether
// any failed. go-redis closes a connection that times out or answers READONLY.
func probeIdle(client *redis.Client, key string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var failed atomic.Bool
	var probes sync.WaitGroup
	start := func(count uint32, send func(probe) error) {
		for range min(count, maxProbes) {
			probes.Go(func() {
				err := send(probe{redis.NewIntCmd(ctx, "zrem", key, "#interlock probe")})
				if err == nil {
					return
				}
				if !isErrorReply(err) || isReadOnly(err) {
					failed.Store(true)
				}
			})
		}
	}
	stats := client.PoolStats()
	start(stats.IdleConns, func(p probe) error { return client.Process(ctx, p) })
	if stats.PipelineStats != nil {
		start(stats.PipelineStats.IdleConns, func(p probe) error {
			_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Process(ctx, p) })
			return err
		})
	}
	probes.Wait()
	return failed.Load()
}
