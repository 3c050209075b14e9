package transport

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// minOutage is for how long a server must keep failing before that is reported. One broken connection is no outage.
const minOutage = 250 * time.Millisecond

// reloadInterval is the least time between two searches for the successor of a Cluster node.
const reloadInterval = 400 * time.Millisecond

var errNoAnswer = errors.New("requests time out")

// Outages are told when a server stops answering, and when it is back. They are called under the transport's mutex,
// and must not block. [Target.FindAddr] gives the address for node.
type Outages struct {
	Began func(node *redis.Client, cause error)
	Ended func(node *redis.Client, length time.Duration)
}

// An outage lasts from a failure of a server until its next answer. A server that refuses writes, such as a
// former primary, still answers the scripts that only read. So its outage lasts until it has taken a write.
type outage struct {
	since         time.Time
	key           string // of a call that failed. Another node of a Cluster that serves it has taken over.
	refusesWrites bool
	reported      bool
}

// refusesWrites reports whether err says that the server takes no writes. It says so only when a script tries one.
func refusesWrites(err error) bool {
	return err != nil && !isWaitError(err) && containsAny(err, "READONLY", "NOREPLICAS", "MISCONF")
}

// isOutage reports whether err says that the server serves nobody. Other errors are about one call, or about this process.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, redis.ErrClosed) || isWaitError(err) || redis.IsPermissionError(err) {
		return false
	}
	return !containsAny(err, "NOSCRIPT", "OOM command", "script:", "interlock:")
}

// trackOutage begins or ends an outage after a batch.
func (ln *lane) trackOutage(b *batch, o outcome, now time.Time) {
	switch {
	case !o.wrote && refusesWrites(o.failure):
		ln.onFailure(b, o.failedKey, o.failure, now)
	case o.replies > 0:
		ln.onAnswer(o.wrote, now)
	case isOutage(o.failure):
		ln.onFailure(b, o.failedKey, o.failure, now)
	}
}

// onFailure is called when a batch has failed or timed out.
func (ln *lane) onFailure(b *batch, key string, cause error, now time.Time) {
	t := ln.transport
	lastSuccess := ln.server.lastAnswer
	if refusesWrites(cause) {
		lastSuccess = ln.server.lastWrite
	}
	if t.Outages == nil || b.started.Before(lastSuccess) { // The server has worked since this batch began.
		return
	}
	o := t.outages[ln.node]
	if o == nil {
		o = &outage{since: now, key: key}
		t.outages[ln.node] = o
	}
	o.refusesWrites = o.refusesWrites || refusesWrites(cause)
	// Only a batch that began after the first failure shows that the server keeps failing.
	if !o.reported && !b.started.Before(o.since) && now.Sub(o.since) >= minOutage {
		o.key = key
		o.reported = true
		t.Outages.Began(ln.node, cause)
	}
}

// onAnswer ends the outage of the lane's server. On a Cluster, it also ends that of a node whose keys this one has taken over.
func (ln *lane) onAnswer(wrote bool, now time.Time) {
	t := ln.transport
	ln.server.lastAnswer = now
	if wrote {
		ln.server.lastWrite = now
	}
	for node, o := range t.outages {
		isItsServer := node == ln.node || t.destinationOf(o.key).node == ln.node
		if !isItsServer {
			continue
		}
		if !wrote && o.lastsUntilWrite(now) {
			continue
		}
		delete(t.outages, node)
		if o.reported {
			t.Outages.Ended(ln.node, now.Sub(o.since))
		}
	}
}

// lastsUntilWrite is false for a refusal that no retry has met again, so that it does not count towards a later outage.
func (o *outage) lastsUntilWrite(now time.Time) bool {
	isCurrent := o.reported || now.Sub(o.since) < outageBackoff
	return o.refusesWrites && isCurrent
}

// lookForSuccessor reloads the slots of a Cluster while the lane's node is silent, because a replica may have taken over.
//
// [Target.Rediscover] is not enough. go-redis runs one such reload at a time, and asks a random node. If that is the
// silent one, it waits for longer than a grace period. ForEachMaster makes a reload of its own.
func (ln *lane) lookForSuccessor(now time.Time) {
	t := ln.transport
	if ln.node == nil || ln.silence(now) < minTimeout || now.Before(t.nextReload) {
		return
	}
	t.nextReload = now.Add(reloadInterval)
	go func() {
		_ = t.cluster.ForEachMaster(context.Background(), func(context.Context, *redis.Client) error { return nil }) // The next call tries again.
	}()
}
