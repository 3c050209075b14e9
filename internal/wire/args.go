package wire

import (
	"strconv"
	"time"
)

// MaxArgs is the most arguments that an operation has.
const MaxArgs = 6

// An Arg is one argument of a script. A pointer to it is what go-redis is given.
type Arg []byte

// MarshalBinary is how go-redis writes the argument.
func (a *Arg) MarshalBinary() ([]byte, error) { return *a, nil }

// String is how hooks show it.
func (a *Arg) String() string { return string(*a) }

// Args are the arguments of one copy of an operation. The usual ones fit
// inside the struct, so that they cost no allocation of their own.
type Args struct {
	list  [MaxArgs]Arg
	count int
	open  []byte // the argument being written
	space [160]byte
}

// List returns the arguments.
func (a *Args) List() []Arg { return a.list[:a.count] }

// word returns the open argument, ready for another word.
func (a *Args) word() []byte {
	switch {
	case a.open == nil:
		return a.space[:0]
	case len(a.open) > 0:
		return append(a.open, ' ')
	}
	return a.open
}

func (a *Args) text(s string) *Args {
	a.open = append(a.word(), s...)
	return a
}

func (a *Args) number(n int64) *Args {
	a.open = strconv.AppendInt(a.word(), n, 10)
	return a
}

func (a *Args) span(d time.Duration) *Args { return a.number(d.Microseconds()) }

func (a *Args) flag(on bool) *Args {
	if on {
		return a.text("1")
	}
	return a.text("0")
}

// thin adds how the string of a thin lock begins, if on.
func (a *Args) thin(on bool, token string, stamp int64) *Args {
	if on {
		a.text("#interlock 2").text(token)
		a.open = append(appendTime(a.word(), stamp), ' ')
	}
	return a
}

// end closes the open argument.
func (a *Args) end() *Args {
	a.list[a.count], a.open = a.open, a.open[len(a.open):]
	a.count++
	return a
}

// appendTime adds a time in the 16 digits that it is stored in.
func appendTime(text []byte, time int64) []byte {
	for power := int64(1e15); power > max(time, 1); power /= 10 {
		text = append(text, '0')
	}
	return strconv.AppendInt(text, time, 10)
}
