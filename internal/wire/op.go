// Package wire spells what passes between a client and Redis, and what a handle
// says. It does no I/O. The header of each script gives its side of an operation.
//
// A time of type int64 is in microseconds of the server's clock.
package wire

import (
	"time"

	"github.com/interlock/interlock/scripts"
)

// SessionTTL is how long Redis keeps a client's waiters after a heartbeat.
// MarkTTL is how long it shuts a token out. The scripts have the same figures.
const (
	SessionTTL = 3 * time.Second
	MarkTTL    = 10 * time.Second
)

// An Op is an operation on one lock.
type Op interface {
	Script() *scripts.Script
	// Encode adds the arguments that follow the script's name, for a copy that is sent now.
	Encode(args *Args, key string, server *Server, now time.Time)
}

// Acquire takes the lock or a place in its queue.
type Acquire struct {
	Token   string
	Request string // from [Request.Encode]
	TTL     time.Duration
	// Limit is the length of a queue that is too long to join. With 0 it joins none.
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
func (op *Acquire) Encode(a *Args, key string, server *Server, now time.Time) {
	form := "set"
	if Mode(op.Request[0]) == Exclusive && !op.AsSet {
		if form = "probe"; server.standalone {
			form = "thin"
		}
	}
	a.text(op.Token).end().text(op.Request).end().number(op.TTL.Milliseconds()).end()
	a.number(server.Void(now)).end().text(form).end()
	a.number(int64(op.Limit)).number(op.Ticket).span(op.HeadStart).number(int64(len(key)))
	a.flag(op.Echo).flag(op.Once).number(op.Since).end()
}

// Terms are what a holder believes of its hold, and wants of it. Every [Keep]
// carries them, so any renewal repeats a change of mode that did not arrive.
type Terms struct {
	Stamp    int64 // of the grant; 0 before it is known
	Fence    int64
	Sequence int64 // counts the changes of mode
	Mode     Mode
}

// Detachment counts a hold's changes between being held and waiting for a Resume.
// Redis keeps the highest that it has seen, so a late copy undoes nothing.
type Detachment int64

// Detached reports whether the hold waits for a Resume.
func (d Detachment) Detached() bool { return d%2 == 1 }

// Keep prolongs a hold, changes its mode, or finds out what became of a waiter.
type Keep struct {
	Token string
	Terms
	Extension  time.Duration
	MaxHold    time.Duration // from the grant; 0 for none
	Thin       bool          // the hold was thin when last seen
	Detachment Detachment
	Mark       bool // shut the token's acquires out
}

// Plain reports whether a thin lock can stay thin.
func (op *Keep) Plain() bool {
	return op.Thin && op.Sequence == 0 && op.Detachment == 0 && !op.Mark
}

// Script implements [Op].
func (*Keep) Script() *scripts.Script { return scripts.Keep }

// Encode implements [Op].
func (op *Keep) Encode(a *Args, _ string, _ *Server, _ time.Time) {
	var limit int64
	if op.MaxHold > 0 {
		limit = op.Stamp + op.MaxHold.Microseconds()
	}
	a.text(op.Token).end()
	a.thin(op.Plain(), op.Token, op.Stamp).end()
	a.span(op.Extension).end().number(limit).end()
	a.number(op.Stamp).span(op.MaxHold).number(op.Sequence).text(string(op.Mode)).number(op.Fence)
	a.number(int64(op.Detachment)).flag(op.Mark).end()
}

// Release gives up a hold or a place in the queue.
type Release struct {
	Token string
	Stamp int64 // of the grant, if any
	Fence int64 // the last one used
	// NotBefore leaves a hold in place until that time.
	NotBefore int64
	Thin      bool // the hold was thin when last seen
	Mark      bool // shut the token's acquires out
}

// Plain reports whether a thin lock can simply be deleted.
func (op *Release) Plain() bool { return op.Thin && op.NotBefore == 0 && !op.Mark }

// Script implements [Op].
func (*Release) Script() *scripts.Script { return scripts.Release }

// Encode implements [Op].
func (op *Release) Encode(a *Args, _ string, _ *Server, _ time.Time) {
	a.text(op.Token).end().thin(op.Plain(), op.Token, op.Stamp).end()
	a.number(op.Fence).end().number(op.NotBefore).flag(op.Mark).end()
}

// Beat keeps a client's waiters alive.
type Beat struct {
	Client string
	Prefix int  // its length
	Echo   bool // ask for an empty message
}

// Script implements [Op].
func (*Beat) Script() *scripts.Script { return scripts.Beat }

// Encode implements [Op].
func (op *Beat) Encode(a *Args, key string, _ *Server, _ time.Time) {
	a.text(op.Client).end().number(int64(op.Prefix)).number(int64(len(key))).flag(op.Echo).end()
}

// Settle continues the work of a call whose reply had [Reply.More].
type Settle struct{}

// Script implements [Op].
func (*Settle) Script() *scripts.Script { return scripts.Settle }

// Encode implements [Op].
func (*Settle) Encode(*Args, string, *Server, time.Time) {}

// Transfer moves a hold from whichever of the tokens From has it.
type Transfer struct {
	From    []string
	To      string
	Request string
	Back    bool // To is a handle's token
	Mark    bool // shut From[0] out
}

// Script implements [Op].
func (*Transfer) Script() *scripts.Script { return scripts.Transfer }

// Encode implements [Op].
func (op *Transfer) Encode(a *Args, _ string, server *Server, now time.Time) {
	for _, token := range op.From {
		a.text(token)
	}
	var void int64
	if !op.Back {
		void = server.Void(now)
	}
	a.end().text(op.To).end().text(op.Request).end().number(void).end().flag(op.Mark).end()
}

// Evict ends a hold if it has the fence, or with 0 any.
type Evict struct {
	Token string
	Fence int64
}

// Script implements [Op].
func (*Evict) Script() *scripts.Script { return scripts.Evict }

// Encode implements [Op].
func (op *Evict) Encode(a *Args, _ string, _ *Server, _ time.Time) {
	a.text(op.Token).end().number(op.Fence).end()
}

// FirstCursor is where the first [Page] starts.
const FirstCursor = "d"

// Page reads up to Size entries.
type Page struct {
	Cursor string
	Size   int
}

// Script implements [Op].
func (*Page) Script() *scripts.Script { return scripts.Page }

// Encode implements [Op].
func (op *Page) Encode(a *Args, _ string, _ *Server, _ time.Time) {
	a.text(op.Cursor).end().number(int64(op.Size)).end()
}

// Record turns the hold of a Once into its record.
type Record struct {
	Token  string
	Stamp  int64
	Keep   time.Duration
	Mark   bool // shut the token's acquires out
	Result string
}

// Script implements [Op].
func (*Record) Script() *scripts.Script { return scripts.Record }

// Encode implements [Op].
func (op *Record) Encode(a *Args, _ string, _ *Server, _ time.Time) {
	a.text(op.Token).end().number(op.Stamp).end().span(op.Keep).end().flag(op.Mark).end().text(op.Result).end()
}

// Capacity sets a capacity for Length, or with 0 removes the setting.
type Capacity struct {
	Token    string // a Release can shut this out
	Capacity int64
	Length   time.Duration
}

// Script implements [Op].
func (*Capacity) Script() *scripts.Script { return scripts.Capacity }

// Encode implements [Op].
func (op *Capacity) Encode(a *Args, _ string, server *Server, now time.Time) {
	a.text(op.Token).end().number(server.Void(now)).end().number(op.Capacity).end().span(op.Length).end()
}

// Announce tells the observers of an election to look again.
type Announce struct{}

// Script implements [Op].
func (*Announce) Script() *scripts.Script { return scripts.Announce }

// Encode implements [Op]. The channel is the key as the client knows it, before any hook.
func (*Announce) Encode(a *Args, key string, _ *Server, _ time.Time) { a.text(key).end() }
