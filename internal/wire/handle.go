package wire

import (
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"strings"
	"time"
)

const handlePrefix, handleVersion = "interlock", "1"

// ErrDamagedHandle is the error for a handle that Detach cannot have written.
var ErrDamagedHandle = errors.New("the handle is damaged or cut short")

// A Handle is a detached hold. docs/format.md gives the encoding.
type Handle struct {
	Prefix, Name, Token string
	Grant
	MinHold, MaxHold time.Duration
}

// Encode returns the handle in printable characters.
func (h Handle) Encode() string {
	body := fmt.Appendf(nil, "%s %c %s %s %d %d %d %d %d", h.Token, h.Mode, url.QueryEscape(h.Prefix), url.QueryEscape(h.Name),
		h.Stamp, h.Fence, h.Sequence, h.MinHold, h.MaxHold)
	return fmt.Sprintf("%s.%s.%s.%08x", handlePrefix, handleVersion, base64.RawURLEncoding.EncodeToString(body), crc32.ChecksumIEEE(body))
}

// ParseHandle does not quote the handle in its errors, which end up in logs.
// The limits on names and holds are for the caller to check.
func ParseHandle(text string) (Handle, error) {
	text = strings.TrimSpace(text)
	pieces := strings.Split(text, ".")
	if len(pieces) < 3 || pieces[0] != handlePrefix {
		return Handle{}, errors.New("that is not a handle from Detach")
	}
	if pieces[1] != handleVersion {
		return Handle{}, fmt.Errorf("the handle has version %.10q, and this release reads version %s", pieces[1], handleVersion)
	}
	body, _ := base64.RawURLEncoding.DecodeString(pieces[2])
	words := append(strings.SplitN(string(body), " ", 5), make([]string, 4)...)
	h := Handle{Token: words[0], Grant: Grant{Mode: Mode((words[1] + " ")[0])}}
	h.Prefix, _ = url.QueryUnescape(words[2])
	h.Name, _ = url.QueryUnescape(words[3])
	cutNumbers(words[4], &h.Stamp, &h.Fence, &h.Sequence, (*int64)(&h.MinHold), (*int64)(&h.MaxHold))
	// Whatever failed to parse above, and any damage, shows when it is written again.
	if !h.plausible() || h.Encode() != text {
		return Handle{}, ErrDamagedHandle
	}
	return h, nil
}

func (h Handle) plausible() bool {
	token, err := base64.RawURLEncoding.DecodeString(h.Token)
	isToken := err == nil && len(token) == 16 && len(h.Token) == tokenLength
	isMode := h.Mode == Exclusive || h.Mode == Read || h.Mode == Permits
	// Lua's numbers are floats, which are exact only below this.
	const limit = 1 << 53
	isFence := h.Stamp > 0 && h.Fence >= h.Stamp && h.Fence < limit
	isSequence := h.Sequence >= 0 && h.Sequence < limit
	return isToken && isMode && isFence && isSequence
}
