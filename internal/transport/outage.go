package transport

import (
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// minOutage is for how long a server must keep failing before that is reported. One broken connection is no outage.
const minOutage = 250 * time.Millisecond

var errNoAnswer = errors.New("requests time out")

// Outages are told when a server stops answering, and when it is back. They are called under the transport's mutex, and must not block.
type Outages struct {
	Began func(addr string, cause error)
	Ended func(addr string, length time.Duration)
}

// An outage lasts from a failure of a server until its next answer.
type outage struct {
	since    time.Time
	key      string // of a call that failed. Another node of a Cluster that serves it has taken over.
	reported bool
}

// isOutage reports whether err says that the server serves nobody. Other errors are about one call, or about this process.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, redis.ErrClosed) || isWaitError(err) || redis.IsPermissionError(err) {
		return false
	}
	// A server that takes no writes says so only when a script tries one.
	return containsAny(err, "READONLY", "NOREPLICAS", "MISCONF") || !containsAny(err, "NOSCRIPT", "OOM command", "script:", "interlock:")
}

// onFailure is called when a batch has failed or timed out.
func (ln *lane) onFailure(b *batch, key string, cause error, now time.Time) {
	t := ln.transport
	o := t.outages[ln.node]
	switch {
	case t.Outages == nil || b.started.Before(ln.server.lastAnswer):
	case o == nil:
		t.outages[ln.node] = &outage{since: now, key: key}
	case !o.reported && !b.started.Before(o.since) && now.Sub(o.since) >= minOutage:
		o.key, o.reported = key, true
		t.Outages.Began(t.Addr(ln.node), cause)
	}
}

// onAnswer ends the outage of the lane's server. On a Cluster, it also ends that of a node whose keys this one has taken over.
func (ln *lane) onAnswer(now time.Time) {
	t := ln.transport
	ln.server.lastAnswer = now
	for node, o := range t.outages {
		if node == ln.node || t.destinationOf(o.key).node == ln.node {
			delete(t.outages, node)
			if o.reported {
				t.Outages.Ended(t.Addr(ln.node), now.Sub(o.since))
			}
		}
	}
}
