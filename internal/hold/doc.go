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
// such a queue has in Redis, with the calls that wait for it. A turn is a hold that has been granted, with
// its leases: usually one, but it may serve several calls. docs/design.md explains the other words.
//
// An uncontended Lock and Unlock take these steps:
//
//  1. [Table.Acquire] puts the call into a queue and a place. The place makes a hold, and calls hold.acquire.
//  2. The reply leads to hold.onGrant and place.onGranted. A turn begins, and turn.offer wakes the caller.
//  3. The caller gets its lease with [Lease.Take].
//  4. [Lease.Unlock] takes the last lease out of the turn, and so calls hold.release.
//  5. The reply leads to hold.finishRelease, which wakes the caller.
//
// A Once ends with [Lease.Record] and hold.record instead. That reply also gives the outcome to the calls that wait in the queue.
//
// boundary.go lists all that one half may use of the other. The scripts in testdata show each rule as a series of events.
package hold
