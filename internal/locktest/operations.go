package locktest

// These are the texts by which a trap recognises each operation on the wire.
const (
	Acquire  = "acquire "
	Keep     = "keep "
	Release  = "release "
	Beat     = "beat "
	Transfer = "transfer "
	Evict    = "evict "
	Page     = "page "
)
