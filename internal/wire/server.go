package wire

import "time"

const (
	// voidAfter is how long a copy of an acquire stays valid. What is left of MarkTTL
	// is room for an error in the estimate of the server's clock.
	voidAfter = 6 * time.Second
	// maxDrift bounds the allowance for drift, so that a client that was idle for
	// hours is not refused for being late.
	maxDrift = 3 * time.Second
)

// A Server is what the replies of one primary have told of it. The zero value knows nothing.
type Server struct {
	// The server's clock showed at least clock at the time read.
	clock      int64
	read       time.Time
	standalone bool // it is no cluster node, so it may have thin locks
}

// Observe learns from a reply that arrived at now.
func (s *Server) Observe(r *Reply, now time.Time) {
	if r.Now != 0 {
		s.clock, s.read = r.Now, now
	}
	s.standalone = s.standalone || r.Standalone
}

// Forget is for when the address may have come to lead to another server.
func (s *Server) Forget() { s.standalone = false }

// estimate is the server's time at now. Without a reading it is this machine's.
func (s *Server) estimate(now time.Time) int64 {
	if s.read.IsZero() {
		return now.UnixMicro()
	}
	age := now.Sub(s.read)
	return s.clock + (age - min(age/100, maxDrift)).Microseconds()
}

// Void is the server time from which a copy that is sent now takes nothing.
func (s *Server) Void(now time.Time) int64 { return s.estimate(now) + voidAfter.Microseconds() }
