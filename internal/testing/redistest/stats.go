package redistest

import (
	"regexp"
	"strconv"
	"time"
)

// Stat returns the number that follows a prefix in the server's INFO, or 0 if that is not there.
func (s *Server) Stat(prefix string) float64 {
	s.t.Helper()
	found := regexp.MustCompile(`\n` + regexp.QuoteMeta(prefix) + `([\d.]+)`).FindStringSubmatch(s.Do("info", "everything"))
	if found == nil {
		return 0
	}
	value, err := strconv.ParseFloat(found[1], 64)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return value
}

// Calls returns how often the server has run the commands, from scripts too.
func (s *Server) Calls(commands ...string) (total int) {
	s.t.Helper()
	for _, command := range commands {
		total += int(s.Stat("cmdstat_" + command + ":calls="))
	}
	return total
}

// CPU returns the CPU time that the server's process has used.
func (s *Server) CPU() time.Duration {
	s.t.Helper()
	return time.Duration((s.Stat("used_cpu_user:") + s.Stat("used_cpu_sys:")) * float64(time.Second))
}
