// Package introspect lets tests use what a client's API does not show.
package introspect

import "io"

// Gauges are readings of one client.
type Gauges struct {
	// Listening reports whether its subscription is confirmed.
	Listening bool
	// Footprint counts what it keeps for particular names.
	Footprint int
}

// Of reads the gauges of an *interlock.Client. Package interlock sets it, since
// importing that package here would be a cycle.
var Of func(client io.Closer) Gauges
