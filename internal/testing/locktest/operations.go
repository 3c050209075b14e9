package locktest

// Pass one of these to Proxy.Trap to catch a request for that operation.
const (
	Acquire   = "acquire\r\n"
	Renew     = "renew\r\n"
	Release   = "release\r\n"
	Heartbeat = "heartbeat\r\n"
	Transfer  = "transfer\r\n"
	Break     = "break\r\n"
	Page      = "page\r\n"
	Record    = "record\r\n"
	Forget    = "forget\r\n"
	Capacity  = "capacity\r\n"
)
