package wire

import (
	"strconv"
	"strings"
)

// MaxArgs is the most arguments that an operation has.
const MaxArgs = 14

// redacted is what hooks show in place of a user's data.
const redacted = "REDACTED"

// An Arg is one argument of a script. A pointer to it is what go-redis is given.
type Arg struct {
	data   []byte
	hidden int // how many bytes at its end are a user's data, which must not get into traces and logs
}

// MarshalBinary is how go-redis writes the argument.
func (a *Arg) MarshalBinary() ([]byte, error) { return a.data, nil }

// String is how hooks show it.
func (a *Arg) String() string {
	if a.hidden == 0 {
		return string(a.data)
	}
	return string(a.data[:len(a.data)-a.hidden]) + redacted
}

// MarshalText is how hooks show it in JSON.
func (a *Arg) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// Args are the arguments of one attempt. The usual ones fit
// inside the struct, so that they cost no allocation of their own.
type Args struct {
	list [MaxArgs]Arg
	// Those from needed to count have their defaults, and are not sent.
	count, needed int
	space         [192]byte
	used          int
}

// List returns the arguments.
func (a *Args) List() []Arg { return a.list[:a.needed] }

// add takes an argument that was appended to a.free(). If it did not fit there, append has allocated it elsewhere.
func (a *Args) add(arg []byte, isDefault bool) {
	if a.used+len(arg) <= len(a.space) {
		a.used += len(arg)
	}
	a.list[a.count] = Arg{data: arg}
	a.count++
	if !isDefault {
		a.needed = a.count
	}
}

func (a *Args) free() []byte { return a.space[a.used:a.used] }

func (a *Args) text(s string) { a.add(append(a.free(), s...), false) }

// secret adds a text that hooks do not show.
func (a *Args) secret(s string) {
	a.text(s)
	a.list[a.count-1].hidden = len(s)
}

// params adds the result of [Params.Encode]. Hooks do not show its last word, which has the metadata and the notes.
func (a *Args) params(s string) {
	a.text(s)
	a.list[a.count-1].hidden = privateLength(s)
}

func privateLength(params string) int { return len(params) - strings.LastIndexByte(params, ' ') - 1 }

// textOr adds an argument whose default in the script is usual.
func (a *Args) textOr(s, usual string) { a.add(append(a.free(), s...), s == usual) }

func (a *Args) number(n int64) { a.add(strconv.AppendInt(a.free(), n, 10), false) }

// numberOr adds an argument whose default in the script is usual.
func (a *Args) numberOr(n, usual int64) { a.add(strconv.AppendInt(a.free(), n, 10), n == usual) }

// flag adds an argument that is off by default.
func (a *Args) flag(on bool) {
	if on {
		a.text("1")
	} else {
		a.textOr("0", "0")
	}
}
