// Package hold decides what a client does about its locks.
//
// It is a pure state machine. The driver gives a [Table] the time and an input, such as a reply, and gets
// back [Effects]: requests to send, callers to wake, and leases to stop. The package has no
// goroutine, timer, mutex, context or clock, so a simulation can drive it just as the client does.
//
// A hold is the life of one token, from its first request to its release. A [Lease] is what
// one caller has. Most holds have one lease; re-entry and turns put several on a hold.
//
// state.go lists the states of a hold. The scripts in testdata show each rule as a series of events.
package hold
