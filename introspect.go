package interlock

import (
	"io"

	"github.com/interlock/interlock/internal/introspect"
)

func init() {
	introspect.Of = func(client io.Closer) introspect.Gauges {
		c := client.(*Client)
		c.waiting.mu.Lock()
		beats := len(c.waiting.byKey.items)
		c.waiting.mu.Unlock()
		c.exchanges.mu.Lock()
		exchanges := c.exchanges.n
		c.exchanges.mu.Unlock()
		return introspect.Gauges{Listening: c.inbox.Listening(), Footprint: len(c.allHolds()) + beats + exchanges}
	}
}
