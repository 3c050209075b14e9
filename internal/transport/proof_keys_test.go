package transport

import (
	"strconv"
	"testing"
)

func TestSeenKeysStayWithinTheirLimit(t *testing.T) {
	seen := newSeenKeys()
	for i := range 3 * maxSeenKeys {
		key := strconv.Itoa(i)
		if seen.has(key) {
			t.Fatalf("it has the key %s before that was added", key)
		}
		seen.add(key)
		if !seen.has(key) {
			t.Fatalf("it lacks the key %s, which was just added", key)
		}
		if len(seen.hashes) > maxSeenKeys {
			t.Fatalf("it has %d keys", len(seen.hashes))
		}
	}
}
