// Package hold decides what a client does about its locks. It is pure: an event and
// the time go into a [Table], and [Effects] and the next time to wake come out. It has
// no goroutine, timer, mutex, context or clock, so a simulation can drive it as the client does.
//
// A hold is one token's life, and has the grant that Redis made. A [Lease] is what one
// caller has. Most holds carry one lease; re-entry and turns put several on a hold.
//
//	asking <-> queued
//	  |  ^       |
//	  v  |       v
//	  confirming ---> held <-> upgrading
//	                 /  |  \
//	              lost  |   recording
//	                 \  v  /
//	                releasing ---> done
//
// Asking and queued go straight to held when the grant needs no confirming. Every
// state may go to releasing, which is the one way to end. It is over at once if
// Redis can have nothing of the token, or if the hold was detached.
package hold
