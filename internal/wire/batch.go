package wire

import (
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock/scripts"
)

// MaxBatchCalls keeps the script of a batch short, since it blocks the server. The script has a lower limit for calls that are slow.
const MaxBatchCalls = 128

// CanBatch reports whether an operation is plain enough for a [Batch], and likely to take a fast path there.
func CanBatch(op Op, server *ServerInfo, now time.Time) bool {
	switch op := op.(type) {
	case *Acquire:
		hasOwnRank := op.Ticket != 0 || op.HeadStart != 0 || op.Since != 0
		isProbe := op.mayBeThin() && server.wantsProbe(now)
		return !hasOwnRank && !isProbe && !op.Once && !op.AsSet
	case *Release:
		return !op.Tombstone && op.NotBefore == 0 && !op.Contended
	}
	return false
}

// A Batch is several acquires and releases in one script call. Its memory can be used again after Reset.
type Batch struct {
	args  []Arg
	space []byte
}

// Script returns the script that runs a batch.
func (*Batch) Script() *scripts.Script { return scripts.Batch }

// Reset begins a batch whose acquires do nothing from the time notAfter. The first calls that are added must be its releases.
func (b *Batch) Reset(notAfter int64, releases int) {
	b.args = b.args[:0]
	b.space = b.space[:0]
	b.addArg(strconv.AppendInt(b.space, notAfter, 10))
	words := strconv.AppendInt(b.space, int64(releases), 10)
	if releases > 0 {
		words = append(words, " releases"...) // For those who read MONITOR or SLOWLOG.
	}
	b.addArg(words)
}

// addArg takes b.space with one more argument appended. If append has moved it, the earlier arguments keep the old memory.
func (b *Batch) addArg(space []byte) *Arg {
	b.args = append(b.args, Arg{data: space[len(b.space):]})
	b.space = space
	return &b.args[len(b.args)-1]
}

// Add appends an operation for which [CanBatch] is true.
func (b *Batch) Add(op Op, at Attempt) {
	switch op := op.(type) {
	case *Acquire:
		b.addArg(append(b.space, op.Token...))
		words := b.space
		words = append(words, "acquire "...)
		words = append(words, op.form(at)...)
		var echo int64
		if op.Echo {
			echo = 1
		}
		for _, n := range [...]int64{op.TTL.Milliseconds(), int64(op.Limit), echo, int64(len(at.Key))} {
			words = strconv.AppendInt(append(words, ' '), n, 10)
		}
		params := op.Params + at.shardNote()
		words = append(words, ' ')
		b.addArg(append(words, params...)).hidden = privateLength(params)
	case *Release:
		b.addArg(append(b.space, op.Token...))
		b.addArg(appendTime(b.space, op.Fence))
	}
}

// appendTime appends a time with 16 digits, as the scripts compare it.
func appendTime(text []byte, t int64) []byte {
	for smallest := int64(1e15); smallest > max(t, 1); smallest /= 10 {
		text = append(text, '0')
	}
	return strconv.AppendInt(text, t, 10)
}

// List returns the arguments that follow the script's name.
func (b *Batch) List() []Arg { return b.args }

// CutBatchReply takes the reply to the next call off the reply to a batch. If that call has failed, it returns the error that its own script would have.
func CutBatchReply(replies string) (reply, rest string, err error) {
	reply, rest, _ = strings.Cut(replies, "\n")
	if text, failed := strings.CutPrefix(reply, "!"); failed {
		return "", rest, scriptError(text)
	}
	return reply, rest, nil
}
