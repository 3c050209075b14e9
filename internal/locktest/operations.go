package locktest

// These are the texts by which a trap recognises each operation on the wire.
const (
	Acquire  = "acquire\r\n"
	Keep     = "keep\r\n"
	Release  = "release\r\n"
	Beat     = "beat\r\n"
	Transfer = "transfer\r\n"
	Evict    = "evict\r\n"
	Page     = "page\r\n"
	Record   = "record\r\n"
	Capacity = "capacity\r\n"
)
