// Package wire encodes and decodes requests, replies, messages and
// handles. It does no I/O. The header of each script gives its side of an operation.
//
// A time of type int64 is in microseconds of the server's clock.
package wire

import (
	"strings"
	"time"

	"github.com/interlock/interlock/scripts"
)

// The figures that package scripts explains.
const (
	SessionTTL        = scripts.SessionTTL
	HeartbeatInterval = scripts.HeartbeatInterval
	TombstoneTTL      = scripts.TombstoneTTL
	DefaultLimit      = scripts.DefaultLimit
)

// Scripted is an [Op] or a [Batch].
type Scripted interface {
	Script() *scripts.Script
}

// An Op is an operation on one lock.
type Op interface {
	Scripted
	// Encode adds the arguments that follow the script's name.
	Encode(*Args, Attempt)
}

// An Attempt is what an operation needs to know about one sending of it.
type Attempt struct {
	Key    string
	Server *ServerInfo
	Now    time.Time
	// MaxText, unless 0, is the most bytes of text that the reply may have. With more, the reply is [Large].
	MaxText int
	// Shard, unless nil, returns the end of the name of the client's channel in a key's slot, or "" for none.
	Shard func(key string) string
}

// shardNote returns the note that asks for messages by sharded pub/sub, or "".
func (at Attempt) shardNote() string {
	if at.Shard != nil {
		if suffix := at.Shard(at.Key); suffix != "" {
			return Note(NoteShard, suffix)
		}
	}
	return ""
}

// NotAfter is the server's time from which the attempt does nothing.
func (at Attempt) NotAfter() int64 { return at.Server.NotAfter(at.Now) }

// Size returns about how many bytes an operation sends, and whether its reply may have a long text.
func Size(op Op) (request int, hasText bool) {
	const fixed = 200
	switch op := op.(type) {
	case *Acquire:
		return fixed + len(op.Params), op.Once
	case *Reclaim:
		return fixed + len(op.Params), false
	case *Transfer:
		return fixed + len(op.Params), true
	case *Renew:
		return fixed + len(op.Office), false
	case *Record:
		return fixed + len(op.Text), false
	case *Page:
		return fixed, true
	}
	return fixed, false
}

// Acquire takes the lock or a place in its queue.
type Acquire struct {
	Token  string
	Params string // from [Params.Encode]
	TTL    time.Duration
	// Limit is the number of waiters at which the queue is full. With 0 the request does not wait.
	Limit int
	// Ticket, unless 0, is the rank to take in the queue.
	Ticket    int64
	HeadStart time.Duration
	// Echo asks for an empty message, if the request is queued.
	Echo bool
	// Once takes a record in place of the lock: a live one, or one made after Since.
	Once  bool
	Since int64
	// AsSet keeps the lock from being thin.
	AsSet bool
}

// Script implements [Op].
func (*Acquire) Script() *scripts.Script { return scripts.Acquire }

// Encode implements [Op].
func (op *Acquire) Encode(a *Args, at Attempt) {
	if !op.Once {
		at.MaxText = 0
	}
	a.text(op.Token)
	a.params(op.Params + at.shardNote())
	a.number(op.TTL.Milliseconds())
	a.number(at.NotAfter())
	a.number(int64(len(at.Key)))
	// Echo comes first of those with a default, because a client that has never waited always sets it.
	a.flag(op.Echo)
	a.textOr(op.form(at), "thin")
	a.numberOr(int64(op.Limit), DefaultLimit)
	a.flag(op.Once)
	a.numberOr(int64(at.MaxText), 0)
	a.numberOr(op.Since, 0)
	a.numberOr(op.Ticket, 0)
	a.numberOr(op.HeadStart.Microseconds(), 0)
}

func (op *Acquire) mayBeThin() bool { return Mode(op.Params[0]) == Exclusive && !op.AsSet }

func (op *Acquire) form(at Attempt) string {
	if op.mayBeThin() {
		return at.Server.form(at.Now)
	}
	return "set"
}

// A Grant is what a holder knows about its hold, and the mode that it wants. Every
// [Renew] carries it, so any renewal repeats a change of mode that did not arrive.
type Grant struct {
	Stamp    int64 // of the grant; 0 before it is known
	Fence    int64
	Sequence int64 // counts the changes of mode
	Mode     Mode
}

// Detachment counts a hold's changes between being held and waiting for a Resume.
// Redis keeps the highest that it has seen, so a late attempt undoes nothing.
type Detachment int64

// Detached reports whether the hold waits for a Resume.
func (d Detachment) Detached() bool { return d%2 == 1 }

// Renew extends a hold, changes its mode, or finds out what became of a waiter.
type Renew struct {
	Token string
	Grant
	Extension  time.Duration
	MaxHold    time.Duration // from the grant; 0 for none
	Start      int64         // the server's time of the grant; 0 if that is not known yet
	Office     string        // from [InOffice], or [OutOfOffice]; empty outside an election
	Detachment Detachment
	Tombstone  bool  // refuse the token's late acquires
	Writes     int64 // refuse the guarded writes with a lower number
}

// Script implements [Op].
func (*Renew) Script() *scripts.Script { return scripts.Renew }

// Encode implements [Op].
func (op *Renew) Encode(a *Args, at Attempt) {
	var fence int64
	if op.Sequence > 0 || op.Fence != op.Stamp {
		fence = op.Fence
	}
	a.text(op.Token)
	a.number(op.Extension.Microseconds())
	a.numberOr(op.Stamp, 0)
	a.numberOr(op.Start, 0)
	a.textOr(string(op.Mode), string(Exclusive))
	a.numberOr(op.MaxHold.Microseconds(), 0)
	a.numberOr(op.Sequence, 0)
	a.numberOr(fence, 0)
	a.numberOr(int64(op.Detachment), 0)
	a.flag(op.Tombstone)
	a.numberOr(op.Writes, 0)
	if op.Office != "" {
		a.secret(op.Office)
		new(Announce).Encode(a, at)
	}
}

// Release gives up a hold or a place in the queue.
type Release struct {
	Token string
	Fence int64 // the last one used
	// NotBefore leaves a hold in place until that time.
	NotBefore int64
	Tombstone bool // refuse the token's late acquires
	// Contended means that the lock probably has waiters. It is not sent.
	Contended bool
}

// Script implements [Op].
func (*Release) Script() *scripts.Script { return scripts.Release }

// Encode implements [Op].
func (op *Release) Encode(a *Args, _ Attempt) {
	a.text(op.Token)
	a.numberOr(op.Fence, 0)
	a.flag(op.Tombstone)
	a.numberOr(op.NotBefore, 0)
}

// Heartbeat keeps a client's waiters alive.
type Heartbeat struct {
	Client string
	Prefix int  // the length of the keys' prefix, in bytes
	Echo   bool // ask for an empty message
}

// Script implements [Op].
func (*Heartbeat) Script() *scripts.Script { return scripts.Heartbeat }

// Encode implements [Op].
func (op *Heartbeat) Encode(a *Args, at Attempt) {
	a.text(op.Client)
	a.number(int64(op.Prefix))
	a.number(int64(len(at.Key)))
	a.flag(op.Echo)
	if op.Echo {
		a.textOr(at.shardNote(), "")
	}
}

// Advance continues the work of a call whose reply had [Reply.More].
type Advance struct{}

// Script implements [Op].
func (*Advance) Script() *scripts.Script { return scripts.Advance }

// Encode implements [Op].
func (*Advance) Encode(*Args, Attempt) {}

// Transfer moves a hold from whichever of the tokens From has it.
type Transfer struct {
	From      []string
	To        string
	Params    string
	Back      bool // To is a handle's token
	Tombstone bool // refuse late transfers to From[0]
}

// Script implements [Op].
func (*Transfer) Script() *scripts.Script { return scripts.Transfer }

// Encode implements [Op].
func (op *Transfer) Encode(a *Args, at Attempt) {
	var notAfter int64
	if !op.Back {
		notAfter = at.NotAfter()
	}
	a.text(strings.Join(op.From, " "))
	a.text(op.To)
	a.params(op.Params)
	a.number(notAfter)
	a.flag(op.Tombstone)
}

// Break ends a hold if it has the fence, or with 0 any.
type Break struct {
	Token string
	Fence int64
	// Again means that the hold was seen to be broken already, so that its stop time ends now.
	Again bool
}

// Script implements [Op].
func (*Break) Script() *scripts.Script { return scripts.Break }

// Encode implements [Op].
func (op *Break) Encode(a *Args, _ Attempt) {
	a.text(op.Token)
	a.number(op.Fence)
	a.flag(op.Again)
}

// FirstCursor is where the first [Page] starts.
const FirstCursor = "d"

// Page reads up to Size entries.
type Page struct {
	Cursor string
	Size   int
	// Contended asks for an empty page if nobody waits.
	Contended bool
}

// Script implements [Op].
func (*Page) Script() *scripts.Script { return scripts.Page }

// Encode implements [Op].
func (op *Page) Encode(a *Args, at Attempt) {
	a.text(op.Cursor)
	a.number(int64(op.Size))
	a.number(int64(at.MaxText))
	a.flag(op.Contended)
}

// Record turns the hold of a Once into its record.
type Record struct {
	Token     string
	Stamp     int64
	TTL       time.Duration
	Tombstone bool // refuse the token's late acquires
	Failed    bool
	Text      string // the result, or the text of the failure
}

// Script implements [Op].
func (*Record) Script() *scripts.Script { return scripts.Record }

// Encode implements [Op].
func (op *Record) Encode(a *Args, _ Attempt) {
	// The token is hidden too. If a hook sends the arguments as it shows them, the call then fails and records no wrong result.
	a.secret(op.Token)
	a.number(op.Stamp)
	a.number(op.TTL.Microseconds())
	a.flag(op.Tombstone)
	a.flag(op.Failed)
	a.secret(op.Text)
}

// Forget drops the record of a Once. If the grant is still running, it keeps that from being recorded.
type Forget struct {
	Token string
	Stamp int64
	// Rewrite makes it write even if nothing changes, so that WAIT has something to wait for.
	Rewrite bool
}

// Script implements [Op].
func (*Forget) Script() *scripts.Script { return scripts.Forget }

// Encode implements [Op].
func (op *Forget) Encode(a *Args, _ Attempt) {
	a.text(op.Token)
	a.number(op.Stamp)
	a.flag(op.Rewrite)
}

// Capacity sets a capacity for Length, or with 0 removes the setting.
type Capacity struct {
	Token    string // a Release can leave a tombstone for this
	Capacity int64
	Length   time.Duration
}

// Script implements [Op].
func (*Capacity) Script() *scripts.Script { return scripts.Capacity }

// Encode implements [Op].
func (op *Capacity) Encode(a *Args, at Attempt) {
	a.text(op.Token)
	a.number(at.NotAfter())
	a.number(op.Capacity)
	a.number(op.Length.Microseconds())
}

// Announce tells the observers of an election to read it again.
type Announce struct{}

// Script implements [Op].
func (*Announce) Script() *scripts.Script { return scripts.Announce }

// Encode implements [Op]. The channel is the key as the client knows it, before any hook.
func (*Announce) Encode(a *Args, at Attempt) {
	a.text(at.Key)
	a.flag(at.shardNote() != "")
}
