package transport

import (
	"bytes"
	"context"
	"encoding"
	"fmt"
	"net"
	"reflect"
	"time"
)

// ExpandArgs returns the arguments that go-redis's Eval would send, which expands a single slice, map or struct.
func (t *Target) ExpandArgs(args []any) []any {
	const firstArg = 3
	return t.rdb.Pipeline().Eval(context.Background(), "", nil, args...).Args()[firstArg:] // The pipeline is never sent.
}

// CopyArgs returns values that go-redis encodes as it would encode args now, and that share no memory with them.
// go-redis itself reads an argument only when it has a connection, and [Transport.EvalOnce] may have returned by then.
func CopyArgs(args []any) ([]any, error) {
	copies := make([]any, len(args))
	for i, arg := range args {
		copied, err := copyArg(arg)
		if err != nil {
			return nil, err
		}
		copies[i] = copied
	}
	return copies, nil
}

// copyArg has the cases of go-redis's WriteArg, which is not exported.
func copyArg(arg any) (any, error) {
	switch arg := arg.(type) {
	case nil, string, bool, float32, float64, time.Time, time.Duration,
		int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
		return arg, nil
	case *string, *bool, *float32, *float64, *time.Time, *time.Duration,
		*int, *int8, *int16, *int32, *int64, *uint, *uint8, *uint16, *uint32, *uint64:
		pointer := reflect.ValueOf(arg)
		if pointer.IsNil() {
			return arg, nil
		}
		return pointer.Elem().Interface(), nil
	case []byte:
		return bytes.Clone(arg), nil
	case net.IP:
		return bytes.Clone(arg), nil
	case encoding.BinaryMarshaler:
		data, err := arg.MarshalBinary()
		if err != nil {
			return nil, fmt.Errorf("cannot encode a %T: %w", arg, err)
		}
		return bytes.Clone(data), nil
	}
	return nil, fmt.Errorf("cannot encode a %T, which needs a MarshalBinary method", arg)
}
