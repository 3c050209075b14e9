package wire

import (
	"fmt"
	"strconv"
	"time"
)

// MaxArgs is the most arguments that an operation has.
const MaxArgs = 7

// An Arg is one argument of a script. A pointer to it is what go-redis is given.
type Arg []byte

// MarshalBinary is how go-redis writes the argument.
func (a *Arg) MarshalBinary() ([]byte, error) { return *a, nil }

// String is how hooks show it.
func (a *Arg) String() string { return string(*a) }

// Args are the arguments of one attempt. The usual ones fit
// inside the struct, so that they cost no allocation of their own.
type Args struct {
	list    [MaxArgs]Arg
	count   int
	current []byte // the argument being written
	space   [160]byte
}

// List returns the arguments.
func (a *Args) List() []Arg { return a.list[:a.count] }

// word returns the current argument, with a space added if it has a word already.
func (a *Args) word() []byte {
	switch {
	case a.current == nil:
		return a.space[:0]
	case len(a.current) > 0:
		return append(a.current, ' ')
	}
	return a.current
}

func (a *Args) text(s string) *Args {
	a.current = append(a.word(), s...)
	return a
}

func (a *Args) number(n int64) *Args {
	a.current = strconv.AppendInt(a.word(), n, 10)
	return a
}

func (a *Args) duration(d time.Duration) *Args { return a.number(d.Microseconds()) }

func (a *Args) flag(on bool) *Args {
	if on {
		return a.text("1")
	}
	return a.text("0")
}

// thin adds the start of a thin lock's value, if on.
func (a *Args) thin(on bool, token string, stamp int64) *Args {
	if on {
		a.text("#interlock 2").text(token)
		a.current = fmt.Appendf(a.word(), "%016d ", stamp)
	}
	return a
}

// end finishes the current argument.
func (a *Args) end() *Args {
	a.list[a.count], a.current = a.current, a.current[len(a.current):]
	a.count++
	return a
}
