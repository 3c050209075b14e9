package locktest

import (
	"reflect"
	"sync"

	"github.com/interlock/interlock/internal/hold"
)

// Gauges are readings of one client that its API does not show.
type Gauges struct {
	// Listening reports whether its subscription is confirmed.
	Listening bool
	// Footprint counts what it keeps for particular names.
	Footprint int
}

// Gauges reads the client's unexported fields by reflection, so that the library needs no code for its tests.
func (n *Node) Gauges() (g Gauges) {
	client := reflect.ValueOf(n.Client).Elem()
	whileLocked(client, func() {
		table := (*hold.Table)(client.FieldByName("table").UnsafePointer())
		g.Listening = table.Listening()
		g.Footprint = table.Size()
	})
	watches := client.FieldByName("watches")
	whileLocked(watches, func() { g.Footprint += watches.FieldByName("byKey").Len() })
	return g
}

// whileLocked runs fn under the field mu of a struct.
func whileLocked(owner reflect.Value, fn func()) {
	mu := (*sync.Mutex)(owner.FieldByName("mu").Addr().UnsafePointer())
	mu.Lock()
	defer mu.Unlock()
	fn()
}
