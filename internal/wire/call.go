package wire

import "time"

// Replicas asks for Count replicas to acknowledge a call within Timeout.
type Replicas struct {
	Count   int
	Timeout time.Duration
}

// Priority orders the calls that wait to be sent.
type Priority int

// The priorities. What keeps a lock goes first, then what frees one, then what takes one.
const (
	Keeping Priority = iota
	Freeing
	Taking
)

// Patience says which errors a call is sent again after.
type Patience int

// The kinds of patience.
const (
	// Brief rides out errors for a second.
	Brief Patience = iota
	// Lasting rides out every error that may pass by itself.
	Lasting
	// Stubborn also rides out refusals that an operator may mend, such as a wrong password.
	Stubborn
)

// A Call is an operation on one key, and how hard to try it.
type Call struct {
	Key      string
	Op       Op
	Replicas Replicas
	Priority Priority
	Patience Patience
	// Resend, unless 0, is the longest silence that the call can afford before another copy.
	Resend time.Duration
	// Deadline, unless zero, is when the caller will leave.
	Deadline time.Time
}

// A Result is what became of an operation so far.
type Result struct {
	Reply
	Err error
	// Final means that nothing more will be heard of the operation. A reply always is.
	Final bool
	// Permanent means that trying again after Err is pointless.
	Permanent bool
	// Doubt means that a copy may have run without an answer, or may yet.
	Doubt bool
	// Sent is no later than the moment at which Redis ran the copy that was answered.
	Sent time.Time
	// Replicated means that the replicas asked for, if any, have that copy's writes.
	Replicated bool
}
