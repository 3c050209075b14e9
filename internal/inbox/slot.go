package inbox

import (
	"strings"
	"sync"
)

const slots = 16384

// checksum continues the CRC-16 (XMODEM) from which Redis Cluster computes slots.
func checksum(crc uint16, text string) uint16 {
	const polynomial = 0x1021
	for i := range len(text) {
		crc ^= uint16(text[i]) << 8
		for range 8 {
			carry := crc >> 15
			crc <<= 1
			if carry == 1 {
				crc ^= polynomial
			}
		}
	}
	return crc
}

// SameSlot reports whether two keys are in one slot of a Cluster.
func SameSlot(a, b string) bool { return slotOf(a) == slotOf(b) }

// slotOf returns a key's slot. If the key has a hash tag, which is text between its first braces, only that counts.
func slotOf(key string) uint16 {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	return checksum(0, key) % slots
}

// suffixes has three characters for each slot, whose checksum gives that slot.
var suffixes = sync.OnceValue(func() (table *[slots]string) {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	table = new([slots]string)
	for i := range len(alphabet) * len(alphabet) * len(alphabet) {
		suffix := []byte{alphabet[i%64], alphabet[i/64%64], alphabet[i/64/64]}
		if slot := checksum(0, string(suffix)) % slots; table[slot] == "" {
			table[slot] = string(suffix)
		}
	}
	return table
})

// suffixFor returns what must be added to a channel's name to put it into a key's slot. A hash tag would not do, because
// names and prefixes may have braces of their own. If the prefix has a whole tag, the key and the channel share that anyway.
//
// It needs no search, because the checksum is linear: that of the whole name is the XOR of
// that of the suffix, and that of the channel followed by zeros.
func suffixFor(channel, key string) string {
	withZeros := checksum(checksum(0, channel), "\x00\x00\x00") % slots
	return suffixes()[withZeros^slotOf(key)]
}

// TagFor returns a hash tag, with its braces, that puts a key into the slot.
func TagFor(slot int) string { return "{" + suffixes()[uint16(slot)%slots] + "}" }
