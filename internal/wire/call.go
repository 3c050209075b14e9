package wire

import "time"

// Replicas asks for Count replicas to acknowledge a call within Timeout.
type Replicas struct {
	Count   int
	Timeout time.Duration
}

// Priority is the class of a call. On a busy server the classes take turns, unless renewals have become urgent.
type Priority int8

// The priorities, in their order within a batch.
const (
	PriorityRenew Priority = iota
	PriorityRelease
	PriorityAcquire
	// PriorityPoll is for the calls that are repeated while nothing happens. Each server gets only so many a second.
	PriorityPoll
)

// RetryPolicy says after which errors a call is sent again.
type RetryPolicy uint8

// The retry policies.
const (
	// RetryBriefly retries errors for a second.
	RetryBriefly RetryPolicy = iota
	// RetryTransient retries every error that may end by itself, for as long as it takes.
	RetryTransient
	// RetryAlways also retries errors that an operator must fix, such as a wrong password.
	RetryAlways
	// RetryNever is for a call that its sender repeats itself.
	RetryNever
)

// A Call is an operation on one key, and how to send it.
type Call struct {
	Key      string
	Op       Op
	Replicas Replicas
	Priority Priority
	Retry    RetryPolicy
	// Background means that no caller waits for this renewal, so that on a busy server it may be delayed.
	Background bool
	// AttemptTimeout, unless 0, is the longest that the call can wait for a reply before another attempt is sent.
	AttemptTimeout time.Duration
	// ReplySize, unless 0, is about how long the reply is expected to be.
	ReplySize int
	// Deadline, unless zero, is when the caller will give up.
	Deadline time.Time
	// Expires, unless zero, is when the hold ends if this renewal has not been answered.
	Expires time.Time
}

// A Result is what has become of a call so far.
type Result struct {
	Reply
	Err error
	// Final means that no further result will follow. A reply is always final.
	Final bool
	// Permanent means that trying again after Err is pointless.
	Permanent bool
	// MayHaveRun means that an attempt without a reply may have run, or may still run.
	MayHaveRun bool
	// Sent is no later than the moment at which Redis ran the attempt that was answered.
	Sent time.Time
	// Epoch is the one in which that attempt ran.
	Epoch Epoch
	// Replicated means that the replicas asked for, if any, have that attempt's writes.
	Replicated bool
}
