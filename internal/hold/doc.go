// Package hold decides what a client does about its locks.
//
// It is a pure state machine. The driver gives a [Table] the time and an input, such as a reply, and gets
// back [Effects]: requests to send, callers to wake, and leases to stop. The package has no
// goroutine, timer, mutex, context or clock, so a simulation can drive it just as the client does.
//
// It has two halves, and each can be read without the other:
//
//   - The files token*.go have the life of one token, from its first request to its release. That is a hold.
//     It talks to Redis, and knows nothing about callers.
//   - The files queue*.go and lease*.go have the callers. A call waits in a local queue, and then has a [Lease].
//     They decide who gets a lease, and send no request themselves.
//
// A local queue has the equal calls of one client for one lock, and outlives its holds. A place is one hold that
// such a queue has in Redis, with the calls that wait for it. docs/design.md explains the other words.
//
// boundary.go lists all that one half may use of the other. The scripts in testdata show each rule as a series of events.
package hold
