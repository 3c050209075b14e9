package wire

import "time"

const (
	// attemptLifetime is how long an attempt to acquire stays valid. The rest of TombstoneTTL
	// leaves room for an error in the estimate of the server's clock.
	attemptLifetime = 6 * time.Second
	// maxDrift bounds the allowance for drift, so that a client that was idle for
	// hours is not refused for being late.
	maxDrift = 3 * time.Second
	// probeInterval is long, because each probe counts as an error in the server's statistics.
	probeInterval = 10 * time.Minute
)

// ServerInfo is what the client has learnt from the replies of one primary. The zero value knows nothing.
type ServerInfo struct {
	// The server's clock showed at least clock at the time read.
	clock      int64
	read       time.Time
	standalone bool // a probe has shown that it is not a cluster node, so it may have thin locks
	nextProbe  time.Time
	// InCluster means that it is known to be a cluster node.
	InCluster bool
}

// Observe learns from a reply that arrived at now.
func (s *ServerInfo) Observe(r *Reply, now time.Time) {
	if r.Now != 0 {
		s.clock = r.Now
		s.read = now
	}
	s.standalone = s.standalone || r.Standalone
}

// Forget is called after an error, because the address may lead to another server now.
func (s *ServerInfo) Forget() { s.standalone, s.nextProbe = false, time.Time{} }

func (s *ServerInfo) wantsProbe(now time.Time) bool {
	return !s.standalone && !s.InCluster && !now.Before(s.nextProbe)
}

// form returns the form in which an attempt that is sent now asks for an exclusive lock.
func (s *ServerInfo) form(now time.Time) string {
	switch {
	case s.standalone:
		return "thin"
	case !s.wantsProbe(now):
		return "set"
	}
	s.nextProbe = now.Add(probeInterval)
	return "probe"
}

// NotAfter is the server's time from which an attempt that is sent now does nothing.
// Before the first reply, it assumes that the server's clock is the same as this machine's.
func (s *ServerInfo) NotAfter(now time.Time) int64 {
	if s.read.IsZero() {
		return now.Add(attemptLifetime).UnixMicro()
	}
	age := now.Sub(s.read)
	return s.clock + (age - min(age/100, maxDrift) + attemptLifetime).Microseconds()
}
