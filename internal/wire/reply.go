package wire

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Status is the first word of a reply or a message.
type Status string

// The statuses.
const (
	Held            Status = "held"
	Upgrading       Status = "upgrading" // held, and waiting for the other readers
	UpgradeRefused  Status = "refused"   // held, but another reader is upgrading
	Queued          Status = "queued"
	Locked          Status = "locked"
	Full            Status = "full"
	Recorded        Status = "record"    // a Once has completed
	RunFailed       Status = "failed"    // the run of a Once has failed
	Forgotten       Status = "forgotten" // Forget came during the run, so nothing was recorded
	DuplicateServer Status = "duplicate" // two clients of one Majority have reached this lock
	Late            Status = "late"      // the attempt did nothing, because it came too late
	Large           Status = "large"     // the attempt did nothing, because its reply would be too long
	InGrace         Status = "grace"     // the attempt did nothing, because the server is in its grace period
	UnknownEpoch    Status = "unknown"   // the attempt did nothing, because its rules did not have the server's epoch
	Evicts          Status = "evicts"    // the attempt did nothing, because the server may evict any key
	Skipped         Status = "skipped"   // the attempt did nothing, because its batch had too many slow calls
	MustRenew       Status = "renew"     // only in a message: another holder has reclaimed the lock
	Done            Status = "done"
	Gone            Status = "gone"
	Alive           Status = "alive" // a heartbeat has renewed the session
	Paged           Status = "page"
	Foreign         Status = "foreign" // another library's lock is at the key
	Wrong           Status = "wrong"   // something else is
)

// A Reply is what a script answered or published. Fields that its status does not have are zero.
type Reply struct {
	Status Status
	Now    int64

	// Of a hold.
	Stamp, Fence, Deadline int64
	// Of a waiter. Position 1 is next.
	Ticket, Position int64
	// NextChange is the next time at which an expiry could let someone in, or 0.
	NextChange int64
	// Of a heartbeat: see [Reply.MayHaveLeft].
	Overtaken, OvertakenAt int64
	// Of a record: when it was made if it has expired, and 0 if it is live.
	RecordedAt int64
	// Size is the length of the text that a reply with the status Large has left out.
	Size int64
	// Of a survey.
	Subscribers int64
	// Of a page: the capacity that is set, unless CapacityEnds is 0.
	Capacity, CapacityEnds int64
	// Text is a holder's owner, a result, the head of the queue after a heartbeat, a page, the params after a transfer, or what is wrong.
	Text string

	More           bool // the script stopped at its limit on work, and an Advance must follow
	Standalone     bool // the server is no cluster node
	PublishFailed  bool // messages about this lock do not reach the client
	SessionExpired bool // the session had expired before this heartbeat
	HasRecord      bool // the holder is the record of a Once
}

// ParseReply reads what the script of an operation returned, or the error that it raised.
func ParseReply(op Op, text string, err error) (Reply, error) {
	if marker, ok := op.(*Marker); ok && !marker.Set && err != nil && strings.HasPrefix(err.Error(), "NOSCRIPT") {
		return Reply{Status: Gone}, nil
	}
	if err != nil && strings.Contains(err.Error(), "interlock: damaged lock") {
		return Reply{Status: Wrong, Text: "a lock with a stray or missing member"}, nil
	} else if err != nil {
		return Reply{}, err
	}
	if acquire, ok := op.(*Acquire); ok && text != "" && text[0] <= '9' {
		if now, err := strconv.ParseInt(text, 10, 64); err == nil { // The short form of a grant.
			deadline := now + acquire.TTL.Milliseconds()*1000
			return Reply{Status: Held, Now: now, Stamp: now, Fence: now, Deadline: deadline}, nil
		}
	}

	// Any other reply is <status> <flags> <now> <a> <b> <c> <text>, and the status says what a, b and c are.
	status, rest, _ := strings.Cut(text, " ")
	flags, rest, _ := strings.Cut(rest, " ")
	r := Reply{Status: Status(status)}
	var a, b, c int64
	var ok bool
	r.Text, ok = cutNumbers(rest, &r.Now, &a, &b, &c)
	switch r.Status {
	case Held, Upgrading, UpgradeRefused:
		r.Stamp = a
		r.Fence = b
		r.Deadline = c
	case Queued, Locked, Full, Foreign:
		r.Ticket = a
		r.NextChange = b
		r.Position = c
	case Alive:
		r.Overtaken = a
		r.NextChange = b
		r.OvertakenAt = c
	case Paged:
		r.Capacity = a
		r.CapacityEnds = b
	case Large:
		r.Size = a
	case Recorded, RunFailed:
		r.RecordedAt = a
	case Done:
		r.Subscribers = a
	case Forgotten, DuplicateServer, Late, InGrace, UnknownEpoch, Evicts, Skipped, Gone, Wrong:
	default:
		ok = false
	}
	if !ok {
		return Reply{}, fmt.Errorf("unreadable reply %.100q", text)
	}
	has := func(flag byte) bool { return strings.IndexByte(flags, flag) >= 0 }
	r.More = has('m')
	r.Standalone = has('s')
	r.PublishFailed = has('u')
	r.SessionExpired = has('l')
	r.HasRecord = has('r')
	return r, nil
}

// RedactReply returns a reply as hooks may show it: with its status, flags and numbers, but without its text.
func RedactReply(reply string) string {
	wordsBeforeText := 6
	if strings.HasPrefix(reply, "@") { // It begins with a report.
		wordsBeforeText++
	}
	words := strings.SplitN(reply, " ", wordsBeforeText+1)
	if len(words) > wordsBeforeText && words[wordsBeforeText] != "" {
		words[wordsBeforeText] = redacted
	}
	return strings.Join(words, " ")
}

// ParseMessage reads a published message. An echo has no token. A message that is unreadable
// or unknown becomes Queued without a NextChange, which causes a heartbeat at once.
func ParseMessage(text string) (token string, r Reply) {
	token, text, _ = strings.Cut(text, " ")
	status, text, _ := strings.Cut(text, " ")
	r.Status = Status(status)
	_, ok := cutNumbers(text, &r.Now, &r.Stamp, &r.Fence, &r.Deadline)
	if !ok {
		return token, Reply{Status: Queued}
	}
	if r.Status == Held || r.Status == Gone || r.Status == Recorded || r.Status == MustRenew {
		return token, r
	}
	if r.Status == Queued {
		// The time of the next change is in the place where a grant has its deadline.
		return token, Reply{Status: Queued, Now: r.Now, NextChange: r.Deadline}
	}
	return token, Reply{Status: Queued}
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

// Holds reports whether the reply is about a live hold.
func (r *Reply) Holds() bool {
	return r.Status == Held || r.Status == Upgrading || r.Status == UpgradeRefused
}

// ShowsWrite reports whether the script of op has written, which shows that the server takes writes. It is false where that is uncertain.
func (r *Reply) ShowsWrite(op Op) bool {
	switch op.(type) {
	case *Release, *Record:
		return r.Status == Done
	case *Heartbeat:
		return r.Status == Alive && r.Text != "" // Without a waiter there is no session to renew.
	}
	return r.Holds()
}

// Waits reports whether the reply is about a waiter, which expects a message.
func (r *Reply) Waits() bool { return r.Status == Queued || r.Status == Alive || r.Status == Upgrading }

// IsRecord reports whether the reply has the result or the failure of a Once.
func (r *Reply) IsRecord() bool { return r.Status == Recorded || r.Status == RunFailed }

// GrantedAt is the server's time of a grant. After the server's clock has stepped back, the stamp is ahead of that.
func (r *Reply) GrantedAt() int64 { return min(r.Stamp, r.Now) }

// Until is the time from the reply to a time of the server's clock.
func (r *Reply) Until(t int64) time.Duration { return time.Duration(t-r.Now) * time.Microsecond }

// Owner is the holder that a refusal names, if any.
func (r *Reply) Owner() string {
	owner, _ := url.QueryUnescape(r.Text) // An unreadable one is left out.
	return owner
}

// MayHaveLeft reports, from the reply to a heartbeat, whether a waiter may no longer be in the
// queue. seen is the server's time when it was last known to be there. scripts/heartbeat.lua has the rule.
func (r *Reply) MayHaveLeft(token string, ticket, seen int64) bool {
	beforeHead := r.Text == "" || fmt.Sprintf("%016d%s", ticket, token) < r.Text
	overtaken := ticket <= r.Overtaken && seen <= r.OvertakenAt
	if seen > r.Now {
		return false // The heartbeat is older than what is known about the waiter.
	}
	return beforeHead || overtaken
}
