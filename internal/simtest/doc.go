// Package simtest runs the client's state machines (package hold) against the reference
// model of Redis (package model), on one goroutine and from one seed. It has only tests.
//
// A history has a few processes, whose callers start at random and do anything to their leases
// at any moment. Most histories have faults for a while. Then those stop, and all must finish.
package simtest
