package wire

import "time"

const (
	// attemptLifetime is how long an attempt to acquire stays valid. The rest of TombstoneTTL
	// leaves room for an error in the estimate of the server's clock.
	attemptLifetime = 6 * time.Second
	// maxDrift bounds the allowance for drift, so that a client that was idle for
	// hours is not refused for being late.
	maxDrift = 3 * time.Second
)

// ServerInfo is what the client has learnt from the replies of one primary. The zero value knows nothing.
type ServerInfo struct {
	// The server's clock showed at least clock at the time read.
	clock      int64
	read       time.Time
	standalone bool // it is not a cluster node, so it may have thin locks
}

// Observe learns from a reply that arrived at now.
func (s *ServerInfo) Observe(r *Reply, now time.Time) {
	if r.Now != 0 {
		s.clock, s.read = r.Now, now
	}
	s.standalone = s.standalone || r.Standalone
}

// Forget is called after an error, because the address may lead to another server now.
func (s *ServerInfo) Forget() { s.standalone = false }

// NotAfter is the server's time from which an attempt that is sent now does nothing.
// Before the first reply, it assumes that the server's clock is the same as this machine's.
func (s *ServerInfo) NotAfter(now time.Time) int64 {
	if s.read.IsZero() {
		return now.Add(attemptLifetime).UnixMicro()
	}
	age := now.Sub(s.read)
	return s.clock + (age - min(age/100, maxDrift) + attemptLifetime).Microseconds()
}
