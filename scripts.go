package interlock

import (
	"embed"
	"encoding/base64"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/interlock/interlock/internal/transport"
)

//go:embed scripts/*.lua
var scriptFiles embed.FS

// script is the state machine. Each file uses what those before it define.
var script = joinScripts("format", "uncontended", "contended", "store", "admission", "operations", "dispatch")

func joinScripts(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := scriptFiles.ReadFile("scripts/" + name + ".lua")
		if err != nil {
			panic(err) // The files are compiled in.
		}
		source.Write(text)
	}
	return source.String()
}

// newToken returns a random UUID in 22 characters.
func newToken() string {
	id := uuid.New()
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// letter returns how the script spells a mode.
func (m Mode) letter() string {
	if m == ModeExclusive {
		return "x"
	}
	return string(m[:1])
}

// modeOf returns the mode that a letter stands for, or "".
func modeOf(letter string) Mode {
	for _, m := range []Mode{ModeExclusive, ModeRead, ModePermits} {
		if m.letter() == letter {
			return m
		}
	}
	return ""
}

// A line is an operation being spelled out for scripts/operations.lua.
type line []byte

func newLine(operation, subject string) line {
	return append(make(line, 0, 160), operation...).word(subject)
}

func (l line) word(s string) line        { return append(append(l, ' '), s...) }
func (l line) number(n int64) line       { return strconv.AppendInt(append(l, ' '), n, 10) }
func (l line) span(d time.Duration) line { return l.number(d.Microseconds()) }

// holder adds the part of a request that says who is asking.
func (l line) holder(k *lock) line {
	c := k.client
	return l.number(k.firstTTL().Milliseconds()).number(int64(len(c.prefix))).word(c.id).word(c.owner).word(k.metadata)
}

func acquireLine(k *lock, token string, maxWaiters int) string {
	return string(newLine("acquire", token).number(int64(maxWaiters)).
		word(k.mode.letter()).number(k.permits).number(k.capacity).holder(k))
}

// terms are what a holder believes of its hold, and wants of it. Every keep
// carries them, so any renewal repeats a change of mode that did not arrive.
type terms struct {
	stamp    int64 // of the grant; 0 before it is known
	fence    int64
	sequence int64 // counts the changes of mode
	mode     Mode
}

func keepLine(token string, t terms, extension, maxHold time.Duration) string {
	if maxHold == Forever {
		maxHold = 0
	}
	return string(newLine("keep", token).number(t.stamp).span(extension).span(maxHold).
		number(t.sequence).word(t.mode.letter()).number(t.fence))
}

// releaseLine leaves a hold in place until notBefore, on the server's clock.
func releaseLine(token string, notBefore int64) string {
	return string(newLine("release", token).number(notBefore))
}

func beatLine(c *Client, echo bool) string {
	if echo {
		return string(newLine("beat", c.id).number(int64(len(c.prefix))))
	}
	return string(newLine("beat", c.id).word("-"))
}

func transferLine(k *lock, from, to string) string {
	return string(newLine("transfer", from).word(to).holder(k))
}

func evictLine(token string, fence int64) string {
	return string(newLine("evict", token).number(fence))
}

const (
	settleLine  = "settle -"
	firstCursor = "d"
)

func pageLine(cursor string) string { return "page " + cursor }

type status string

const (
	statusHeld      status = "held"
	statusUpgrading status = "upgrading"
	statusRefused   status = "refused"
	statusQueued    status = "queued"
	statusLocked    status = "locked"
	statusFull      status = "full"
	statusDone      status = "done"
	statusGone      status = "gone"
	statusBeat      status = "beat"
	statusPage      status = "page"
	statusForeign   status = "foreign" // another library's lock is at the key
	statusWrong     status = "wrong"   // something else is
)

// A reply is what the script answered or published. Its times are microseconds of
// the server's clock; scripts/operations.lua says what each field means when.
type reply struct {
	status                      status
	now, stamp, fence, deadline int64
	waiters                     int64
	more                        bool // the script stopped at its bound on work
	text                        string

	err        error
	sent       time.Time // no later than now, on this process's clock; zero for a message
	uncertain  bool      // some copy of the request may have run without a reply
	abandoned  bool      // the caller walked away, and err says why
	replicated bool
}

func parseResult(result transport.Result) reply {
	r := reply{err: result.Err}
	if r.err == nil {
		r = parseReply(result.Reply)
	}
	r.sent, r.uncertain, r.replicated = result.Sent, result.Uncertain, result.Replicated
	return r
}

func parseReply(text string) reply {
	word, rest, _ := strings.Cut(text, " ")
	r := reply{status: status(word)}
	var more int64
	var ok bool
	if r.text, ok = cutNumbers(rest, &r.now, &r.stamp, &r.fence, &r.deadline, &r.waiters, &more); !ok {
		return reply{err: fmt.Errorf("unreadable reply %q", text), uncertain: true}
	}
	r.more = more == 1
	return r
}

// cutNumbers reads leading words into numbers, as far as text goes, and returns the rest.
func cutNumbers(text string, numbers ...*int64) (rest string, ok bool) {
	for _, n := range numbers {
		if text == "" {
			break
		}
		var word string
		var err error
		word, text, _ = strings.Cut(text, " ")
		if *n, err = strconv.ParseInt(word, 10, 64); err != nil {
			return "", false
		}
	}
	return text, true
}

// holds reports whether the reply is about a live hold.
func (r *reply) holds() bool {
	return r.status == statusHeld || r.status == statusUpgrading || r.status == statusRefused
}

// left is the time from the reply to its deadline, by the server's clock.
func (r *reply) left() time.Duration {
	return time.Duration(r.deadline-r.now) * time.Microsecond
}

// lockedError describes a reply that says that others have the lock.
func (r *reply) lockedError() error {
	if r.status == statusForeign {
		return fmt.Errorf("%w by another library", ErrLocked)
	}
	if owner, _ := url.QueryUnescape(r.text); owner != "" {
		return fmt.Errorf("%w by %q", ErrLocked, owner)
	}
	return ErrLocked
}

func (r *reply) wrongKeyError(key string) error {
	return fmt.Errorf("%w: %s holds %s", ErrWrongKey, quote(key), r.text)
}
