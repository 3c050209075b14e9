package interlock

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func FuzzParseHandle(f *testing.F) {
	valid := parcel{"interlock:", "job", newToken(), terms{5, 6, 1, ModeRead}, time.Second, Forever}.handle()
	for _, seed := range []string{valid, valid[:40], valid + "x", "", "interlock.1..", "interlock.2.AA.00", strings.ToUpper(valid)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, handle string) {
		p, err := parseHandle(handle)
		if err == nil && p.handle() != strings.TrimSpace(handle) || err != nil && !errors.Is(err, ErrInvalid) {
			t.Fatalf("%q gave %+v, %v", handle, p, err)
		}
	})
}

// The checksum stops FuzzParseHandle at the door, so this one forges valid checksums.
func FuzzHandleFields(f *testing.F) {
	f.Add("interlock:", "a b\xff", newToken(), int64(5), int64(6), int64(1), int64(0), int64(Forever))
	f.Add("", "job", "two words and then som", int64(5), int64(5), int64(0), int64(0), int64(time.Second))
	f.Fuzz(func(t *testing.T, prefix, name, token string, stamp, fence, sequence, minHold, maxHold int64) {
		p := parcel{prefix, name, token, terms{stamp, fence, sequence, ModeExclusive}, time.Duration(minHold), time.Duration(maxHold)}
		handle := p.handle()
		if strings.ContainsFunc(handle, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q is not printable", handle)
		}
		got, err := parseHandle(handle)
		if p.plausible() != (err == nil) || err == nil && (got != p || strings.ContainsAny(got.token, " \r\n")) {
			t.Fatalf("%+v came back as %+v, %v", p, got, err)
		}
	})
}
