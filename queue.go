package interlock

// A Queue admits one holder at a time, strictly in order of arrival at Redis,
// less any head start from [WithPriority].
// A waiter keeps its rank for as long as it waits. One that is out of contact with
// Redis for 3 s may be passed over meanwhile, and then takes its rank again by itself.
type Queue struct{ lock }

// Queue returns the first-come, first-served lock of that name.
func (c *Client) Queue(name string, opts ...Option) *Queue {
	q := &Queue{}
	q.init(c, name, ModeExclusive, opts)
	q.prepare(0)
	return q
}
