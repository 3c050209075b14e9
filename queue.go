package interlock

// A Queue admits one holder at a time, strictly in order of arrival at Redis.
// A waiter keeps its place for as long as it waits. Only one that is out of
// contact with Redis for 3 s loses it, and then rejoins at the back by itself.
type Queue struct{ lock }

// Queue returns the first-come, first-served lock of that name.
func (c *Client) Queue(name string, opts ...Option) *Queue {
	q := &Queue{}
	q.init(c, name, ModeExclusive, opts)
	return q
}
