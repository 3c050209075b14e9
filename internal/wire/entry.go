package wire

import (
	"encoding/base64"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/interlock/interlock/scripts"
)

// Mode is the way in which a lock is held or wanted.
type Mode byte

// The modes, as they are stored.
const (
	Exclusive Mode = 'x'
	Read      Mode = 'r'
	Permits   Mode = 'p'
)

const (
	tokenLength = 22
	// TokenPrefixLength is explained in package scripts.
	TokenPrefixLength = scripts.TokenPrefixLength
)

// NewToken returns a random UUID in 22 characters.
func NewToken() string {
	id := uuid.New()
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Params say what is asked for and by whom. Redis stores them with the entry.
type Params struct {
	Mode              Mode
	Permits, Capacity int64
	TTL               time.Duration
	Prefix            int // how many bytes of the key also begin the client's channel
	Client            string
	Owner, Metadata   string // in URL query encoding
}

// Encode returns the params as they are stored. Notes may be added to the end of the result.
func (r Params) Encode() string {
	text := append(make([]byte, 0, 128), byte(r.Mode))
	for _, n := range []int64{r.Permits, r.Capacity, r.TTL.Milliseconds(), int64(r.Prefix)} {
		text = strconv.AppendInt(append(text, ' '), n, 10)
	}
	for _, word := range [...]string{r.Client, r.Owner, r.Metadata} {
		text = append(append(text, ' '), word...)
	}
	return string(text)
}

// A NoteName names something that the library itself keeps in an entry's metadata.
// It is written after a bare "!", which the encoding of users' text never has.
type NoteName string

// The notes.
const (
	NoteTurn       NoteName = "turn"       // its length in microseconds
	NoteStop       NoteName = "stop"       // the stop time in microseconds
	NoteBroken     NoteName = "broken"     // the hold was broken, and stays while its work stops
	NoteLeader     NoteName = "leader"     // a candidate's value
	NoteHolds      NoteName = "holds"      // the holds that a waiter's caller has
	NoteAny        NoteName = "any"        // the waiter is a part of an Any, which may take another lock instead
	NoteDone       NoteName = "done"       // the entry is the record of a Once
	NoteFailed     NoteName = "failed"     // the entry is the record of a Once whose run has failed
	NoteOffice     NoteName = "office"     // whether a candidate is in office
	NoteShard      NoteName = "shard"      // the end of the name of the client's channel in the key's slot
	NoteDetachment NoteName = "detachment" // see [Detachment]
)

// Note encodes a note, to be added to the end of the params.
func Note(name NoteName, value string) string {
	return "&!" + string(name) + "=" + url.QueryEscape(value)
}

// InOffice returns the notes of a leader. A leader that the format 2 release stored has only the first.
func InOffice(value string) string { return Note(NoteLeader, value) + Note(NoteOffice, "1") }

// OutOfOffice replaces those notes when a leader has resigned but its hold goes on.
var OutOfOffice = Note(NoteOffice, "0")

// EntryState is what an entry is doing.
type EntryState byte

// The states, as a page gives them.
const (
	StateWaiting   EntryState = 'w'
	StateHolding   EntryState = 'h'
	StateUpgrading EntryState = 'u' // holding, and waiting for the other readers
	StateReleased  EntryState = 'r' // but kept until its deadline
)

// An Entry is a holder or a waiter, as a page gives it.
type Entry struct {
	Token string
	State EntryState
	// Stamp is the time of the grant, or a waiter's ticket.
	Stamp, Fence, Deadline int64
	Mode                   Mode
	Permits, Capacity      int64
	TTL                    time.Duration
	Client, Owner          string
	Metadata               map[string]string
	Notes                  map[NoteName]string
}

// Detached reports whether the entry is a hold that waits for a Resume.
func (e *Entry) Detached() bool {
	count, err := strconv.ParseInt(e.Notes[NoteDetachment], 10, 64)
	return err == nil && Detachment(count).Detached()
}

var errUnreadable = errors.New("a lock with an unreadable entry")

// Entries returns those of a page, and the cursor of the next page, which is empty at the end.
func (r *Reply) Entries() (entries []Entry, cursor string, err error) {
	lines := strings.Split(r.Text, "\n")
	for _, line := range lines[1:] {
		e, ok := parseEntry(line)
		if !ok {
			return nil, "", errUnreadable
		}
		entries = append(entries, e)
	}
	return entries, lines[0], nil
}

// parseEntry reads a line of a page. Its words are:
//
//	0     1     2     3     4        5    6       7        8   9      10     11    12
//	token state stamp fence deadline mode permits capacity ttl prefix client owner metadata and notes
func parseEntry(line string) (e Entry, ok bool) {
	words := strings.SplitN(line, " ", 13)
	if len(words) < 13 || len(words[1]) != 1 || len(words[5]) != 1 {
		return e, false
	}
	e = Entry{Token: words[0], State: EntryState(words[1][0]), Mode: Mode(words[5][0]), Client: words[10]}
	var ttl int64
	_, timesOK := cutNumbers(strings.Join(words[2:5], " "), &e.Stamp, &e.Fence, &e.Deadline)
	_, sizeOK := cutNumbers(strings.Join(words[6:9], " "), &e.Permits, &e.Capacity, &ttl)
	owner, ownerErr := url.QueryUnescape(words[11])
	users, own, _ := strings.Cut(words[12], "&!")
	metadata, metadataErr := parseQuery[string](users)
	notes, notesErr := parseQuery[NoteName](strings.ReplaceAll(own, "&!", "&"))
	e.TTL = time.Duration(ttl) * time.Millisecond
	e.Owner = owner
	e.Metadata = metadata
	e.Notes = notes
	return e, timesOK && sizeOK && errors.Join(ownerErr, metadataErr, notesErr) == nil
}

// parseQuery returns nil for no pairs.
func parseQuery[K ~string](text string) (pairs map[K]string, err error) {
	values, err := url.ParseQuery(text)
	if len(values) > 0 {
		pairs = make(map[K]string, len(values))
	}
	for key := range values {
		pairs[K(key)] = values.Get(key)
	}
	return pairs, err
}
