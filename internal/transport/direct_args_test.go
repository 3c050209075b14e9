package transport_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/interlock/interlock/internal/transport"
)

type marshaler struct{ err error }

func (m marshaler) MarshalBinary() ([]byte, error) { return []byte("m"), m.err }

func TestCopiedArgumentsDoNotChangeWithTheirOriginals(t *testing.T) {
	text := []byte("a")
	number := 1
	copies, err := transport.CopyArgs([]any{text, &number, (*int)(nil), marshaler{}})
	expect(t, "the error", err, nil)
	text[0] = 'b'
	number = 2
	expect(t, "the copies", fmt.Sprint(copies), "[[97] 1 <nil> [109]]")
}

func TestArgumentsThatCannotBeEncodedAreRefused(t *testing.T) {
	for _, arg := range []any{marshaler{err: errors.New("broken")}, struct{}{}} {
		_, err := transport.CopyArgs([]any{"key", arg})
		expect(t, fmt.Sprintf("a %T is refused", arg), err != nil, true)
	}
}
