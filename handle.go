package interlock

import (
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"net/url"
	"strings"
	"time"
)

const (
	handleMark    = "interlock"
	handleVersion = "1"
	tokenLength   = 22
)

// A parcel is a detached hold: what a handle says. docs/format.md gives the encoding.
type parcel struct {
	prefix, name, token string
	terms               terms
	minHold, maxHold    time.Duration
}

func (p parcel) handle() string {
	body := newLine(p.token, p.terms.mode.letter()).word(url.QueryEscape(p.prefix)).word(url.QueryEscape(p.name)).
		number(p.terms.stamp).number(p.terms.fence).number(p.terms.sequence).number(int64(p.minHold)).number(int64(p.maxHold))
	return fmt.Sprintf("%s.%s.%s.%08x", handleMark, handleVersion, base64.RawURLEncoding.EncodeToString(body), crc32.ChecksumIEEE(body))
}

// parseHandle does not quote the handle in its errors, which end up in logs.
func parseHandle(handle string) (parcel, error) {
	handle = strings.TrimSpace(handle)
	pieces := strings.Split(handle, ".")
	if len(pieces) < 3 || pieces[0] != handleMark {
		return parcel{}, because(ErrInvalid, "that is not a handle from Detach")
	}
	if pieces[1] != handleVersion {
		return parcel{}, fmt.Errorf("%w: the handle has version %.10q, and this release reads version %s", ErrInvalid, pieces[1], handleVersion)
	}
	body, _ := base64.RawURLEncoding.DecodeString(pieces[2])
	words := append(strings.SplitN(string(body), " ", 5), make([]string, 4)...)
	p := parcel{token: words[0], terms: terms{mode: modeOf(words[1])}}
	p.prefix, _ = url.QueryUnescape(words[2])
	p.name, _ = url.QueryUnescape(words[3])
	cutNumbers(words[4], &p.terms.stamp, &p.terms.fence, &p.terms.sequence, (*int64)(&p.minHold), (*int64)(&p.maxHold))
	// Whatever failed to parse above, and any damage, shows when it is written again.
	if !p.plausible() || p.handle() != handle {
		return parcel{}, because(ErrInvalid, "the handle is damaged or cut short")
	}
	return p, nil
}

func (p parcel) plausible() bool {
	s := defaultSettings()
	s.minHold, s.maxHold = p.minHold, p.maxHold
	token, err := base64.RawURLEncoding.DecodeString(p.token)
	return err == nil && len(token) == 16 && len(p.token) == tokenLength && p.terms.mode != "" && checkName(p.name) == nil &&
		p.terms.stamp > 0 && p.terms.fence >= p.terms.stamp && p.terms.fence < 1<<53 &&
		p.terms.sequence >= 0 && p.terms.sequence < 1<<53 && s.validate() == nil
}
