package locktest

// These are the texts by which a trap recognises each operation on the wire.
const (
	Acquire   = "acquire\r\n"
	Renew     = "renew\r\n"
	Release   = "release\r\n"
	Heartbeat = "heartbeat\r\n"
	Transfer  = "transfer\r\n"
	Break     = "break\r\n"
	Page      = "page\r\n"
	Record    = "record\r\n"
	Capacity  = "capacity\r\n"
)
