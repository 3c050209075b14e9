// Package introspect lets tests and the command use what a client's API does not show.
package introspect

import (
	"context"
	"io"
)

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

type contendedKey struct{}

// OnlyContended returns a context with which List leaves out the locks for which nobody waits. That costs Redis much less.
func OnlyContended(ctx context.Context) context.Context {
	return context.WithValue(ctx, contendedKey{}, true)
}

// WantsContended reports whether ctx comes from OnlyContended.
func WantsContended(ctx context.Context) bool { return ctx.Value(contendedKey{}) != nil }

type capacitiesKey struct{}

// WithCapacities returns a context with which Inspect and List put each semaphore's
// ordinary capacity into a map, by name. It is the capacity that the first entry with permits has asked for.
func WithCapacities(ctx context.Context, capacities map[string]int64) context.Context {
	return context.WithValue(ctx, capacitiesKey{}, capacities)
}

// Capacities returns the map of WithCapacities, or nil.
func Capacities(ctx context.Context) map[string]int64 {
	capacities, _ := ctx.Value(capacitiesKey{}).(map[string]int64)
	return capacities
}
