package wire

import (
	"math"
	"strings"
	"testing"
	"time"
)

func FuzzParseHandle(f *testing.F) {
	valid := Handle{"interlock:", "job", NewToken(), Grant{5, 6, 1, Read}, time.Second, math.MaxInt64}.Encode()
	for _, seed := range []string{valid, valid[:40], valid + "x", "", "interlock.1..", "interlock.2.AA.00", strings.ToUpper(valid)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if h, err := ParseHandle(text); err == nil && h.Encode() != strings.TrimSpace(text) || err != nil && text == valid {
			t.Fatalf("%q gave %+v, %v", text, h, err)
		}
	})
}

// The checksum rejects almost every input of FuzzParseHandle, so this fuzz test builds handles with valid checksums.
func FuzzHandleFields(f *testing.F) {
	f.Add("interlock:", "a b\xff", NewToken(), int64(5), int64(6), int64(1), int64(0), int64(math.MaxInt64))
	f.Add("", "job", "two words and then som", int64(5), int64(5), int64(0), int64(0), int64(time.Second))
	f.Fuzz(func(t *testing.T, prefix, name, token string, stamp, fence, sequence, minHold, maxHold int64) {
		h := Handle{prefix, name, token, Grant{stamp, fence, sequence, Exclusive}, time.Duration(minHold), time.Duration(maxHold)}
		text := h.Encode()
		if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q is not printable", text)
		}
		got, err := ParseHandle(text)
		if h.plausible() != (err == nil) || err == nil && (got != h || strings.ContainsAny(got.Token, " \r\n")) {
			t.Fatalf("%+v came back as %+v, %v", h, got, err)
		}
	})
}
