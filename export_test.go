package interlock

// Listening reports whether the client's subscription is confirmed.
func Listening(c *Client) bool { return c.inbox.Listening() }

// Footprint counts what the client keeps for particular names.
func Footprint(c *Client) int {
	c.waiting.mu.Lock()
	beats := len(c.waiting.byKey.items)
	c.waiting.mu.Unlock()
	c.exchanges.mu.Lock()
	exchanges := c.exchanges.n
	c.exchanges.mu.Unlock()
	return len(c.allHolds()) + beats + exchanges
}
