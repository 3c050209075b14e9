// Package simtest runs the client's pure packages (hold, quorum and leader) against the reference
// model of Redis, on one goroutine and from one seed. It has only tests.
//
// A history has a few servers, keys and processes. Callers start at random, and do anything to their
// leases at any moment. Most histories have faults for a while. Then the faults stop, and every call must finish.
package simtest
