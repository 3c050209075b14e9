package transport

import "hash/maphash"

// maxSeenKeys limits the memory of a [seenKeys] to about a megabyte.
const maxSeenKeys = 50_000

// seenKeys is the set of keys whose own scripts have run on the server of a [proof].
//
// The proof tries only a sample of keys, so it misses a proxy that sends a few names to another server.
// Therefore a key first gets a script of its own, which any proxy routes correctly, and shares one only after that.
//
// The set has 64-bit hashes, because keys may be long. It may forget a key at any time, which costs only speed.
type seenKeys struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func newSeenKeys() seenKeys {
	return seenKeys{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}}
}

func (s seenKeys) add(key string) {
	if len(s.hashes) == maxSeenKeys {
		clear(s.hashes)
	}
	s.hashes[maphash.String(s.seed, key)] = struct{}{}
}

func (s seenKeys) has(key string) bool {
	_, ok := s.hashes[maphash.String(s.seed, key)]
	return ok
}
