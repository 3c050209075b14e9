package inbox

// Sweep does what the timer does after each idleTime.
func (s *Shards) Sweep() { s.sweep() }
