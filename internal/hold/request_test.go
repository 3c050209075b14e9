package hold_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// A request is one that the table has sent, and that has had no final result.
type request struct {
	*hold.Request
	client           *client
	operation, token string
	sent             time.Time
	// unsent means that it still waits in its lane, so withdrawing it ends it.
	unsent, withdrawn bool
}

func (c *client) send(req *hold.Request) hold.Carrier {
	r := &request{Request: req, client: c, sent: c.now}
	c.requests = append(c.requests, r)
	f := r.describeOp()
	f.flag("key="+req.Call().Key, req.Call().Key != "job")
	f.flag("replicas", req.Call().Replicas.Count > 0)
	f.flag("deadline="+req.Call().Deadline.Sub(start).String(), !req.Call().Deadline.IsZero())
	f.flag("urgent", r.operation == "acquire" && req.Call().Priority < wire.PriorityAcquire)
	f.flag("poll", r.operation == "acquire" && req.Call().Priority == wire.PriorityPoll)
	f.flag("(retried through outages)", req.Call().Retry == wire.RetryTransient)
	f.flag("(retried always)", req.Call().Retry == wire.RetryAlways)
	c.print("send %s %v", r, f)
	return r
}

func (r *request) String() string { return strings.TrimSuffix(r.operation+":"+r.token, ":") }

// describeOp also sets the name of the request.
func (r *request) describeOp() (f fields) {
	switch op := r.Call().Op.(type) {
	case *wire.Acquire:
		r.operation, r.token = "acquire", op.Token
		f.flag("try", op.Limit == 0)
		f.flag("no-limit", op.Limit == math.MaxInt32)
		f.flag("note="+op.Params, op.Params != "")
		f.serverTime("ticket", op.Ticket)
		f.duration("headstart", op.HeadStart)
		f.serverTime("since", op.Since)
		f.flag("once", op.Once)
		f.flag("ttl="+op.TTL.String(), op.TTL > 15*time.Second)
		f.flag("echo", op.Echo)
		f.flag("as-set", op.AsSet)
	case *wire.Renew:
		r.operation, r.token = "renew", op.Token
		f.duration("for", op.Extension)
		f.duration("maxhold", op.MaxHold)
		f.flag("any-grant", op.Stamp == 0)
		f.flag(fmt.Sprintf("mode=%c sequence=%d", op.Mode, op.Sequence), op.Sequence > 0)
		f.flag("office="+op.Office, op.Office != "")
		f.flag("start="+sinceStart(op.Start).String(), op.Start != op.Stamp && op.Start != 0)
		f.flag("fence="+sinceStart(op.Fence).String(), op.Fence%1000 != 0)
		f.number("writes", op.Writes)
		f.number("detachment", int64(op.Detachment))
		f.flag("tombstone", op.Tombstone)
	case *wire.Release:
		r.operation, r.token = "release", op.Token
		f.flag("last-fence="+sinceStart(op.Fence).String(), op.Fence%1000 != 0) // Scenarios make their grants at whole milliseconds.
		f.serverTime("not-before", op.NotBefore)
		f.flag("tombstone", op.Tombstone)
	case *wire.Heartbeat:
		r.operation = "heartbeat"
		f.flag("echo", op.Echo)
	case *wire.Transfer:
		r.operation, r.token = "transfer", op.To
		f.flag("from="+strings.Join(op.From, ","), true)
		f.flag("back", op.Back)
		f.flag("tombstone", op.Tombstone)
	case *wire.Record:
		r.operation, r.token = "record", op.Token
		f.flag("result="+op.Text, !op.Failed)
		f.flag("failure="+op.Text, op.Failed)
		f.duration("for", op.TTL)
		f.flag("tombstone", op.Tombstone)
	case *wire.Survey:
		r.operation = "survey"
	case *wire.Marker:
		r.operation = "marker"
		f.flag(fmt.Sprintf("%q", op.Name), true)
	case *wire.Reclaim:
		r.operation = "reclaim"
		r.token = op.Token
		f.flag(fmt.Sprintf("mode=%c fence=%v", op.Mode, sinceStart(op.Fence)), true)
		f.number("sequence", op.Sequence)
		f.serverTime("until", op.Deadline)
		f.duration("least", op.Least)
		f.flag("broken", op.Broken)
	case *wire.Advance:
		r.operation = "advance"
	}
	return f
}

// Withdraw implements [hold.Carrier].
func (r *request) Withdraw() wire.Result {
	r.client.print("withdraw %s", r)
	r.withdrawn = true
	if r.unsent {
		r.finish()
	}
	return wire.Result{Err: errors.New("withdrawn"), Final: r.unsent}
}

// Promote implements [hold.Carrier].
func (r *request) Promote() { r.client.print("promote %s", r) }

func (r *request) finish() {
	r.client.requests = slices.DeleteFunc(r.client.requests, func(other *request) bool { return other == r })
}

// findRequest returns the oldest request with the name in the event. It prefers one that has not been withdrawn.
func (c *client) findRequest(e event) *request {
	candidates := slices.Clone(c.requests)
	if e.has("newest") {
		slices.Reverse(candidates)
	}
	for _, withdrawn := range []bool{e.has("withdrawn"), true} {
		for _, r := range candidates {
			if r.withdrawn == withdrawn && (r.operation == e.words[1] || r.String() == e.words[1]) {
				return r
			}
		}
	}
	c.t.Fatalf("%v: no such request, after\n%s", e.words, c.out)
	return nil
}

func (c *client) reply(e event) {
	r := c.findRequest(e)
	result := wire.Result{Sent: r.sent, Final: !e.has("retrying"), MayHaveRun: e.has("may-have-run"), Permanent: e.has("permanent")}
	var terms wire.Grant
	ttl := 15 * time.Second
	switch op := r.Call().Op.(type) {
	case *wire.Acquire:
		ttl = op.TTL
	case *wire.Renew:
		terms, ttl = op.Grant, cmp.Or(op.Extension, ttl)
	}
	if e.words[2] == "error" {
		result.Err = errors.New("i/o timeout")
	} else {
		result.Reply, result.Replicated = c.readReply(e, e.words[2], terms, ttl), !e.has("unreplicated")
		result.Epoch = c.epoch
	}
	if result.Final {
		r.finish()
	}
	c.table.OnResult(r.Request, &result)
}

// readReply fills in what a script leaves out as Redis would: a grant is made now, and lasts ttl.
func (c *client) readReply(e event, status string, terms wire.Grant, ttl time.Duration) wire.Reply {
	r := wire.Reply{
		Status: wire.Status(status), Now: e.serverTime("now", c.now.UnixMicro()), Text: e.text("text"),
		NextChange: e.serverTime("next-change", 0), More: e.has("more"),
		PublishFailed: e.has("publish-failed"), SessionExpired: e.has("session-expired"), HasRecord: e.has("has-record"),
	}
	switch {
	case r.Holds():
		r.Stamp = e.serverTime("stamp", cmp.Or(terms.Stamp, r.Now))
		r.Fence = e.serverTime("fence", max(terms.Fence, r.Stamp))
		r.Deadline = e.serverTime("until", r.Now+ttl.Microseconds())
	case r.Status == wire.Queued:
		r.Ticket, r.Position = e.serverTime("ticket", r.Now), e.number("position", 1)
	case r.IsRecord():
		r.RecordedAt = e.serverTime("expired-and-made", 0)
	case status == "ok":
		// The reply to a heartbeat names the head of the queue. By default that is before all of this client's waiters.
		r.Status, r.Text = wire.Alive, fmt.Sprintf("%016d", e.serverTime("head", 1))
	}
	return r
}
