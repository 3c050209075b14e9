package loadtest

import (
	"net"
	"regexp"
	"strconv"
	"sync"
	"time"
)

// Slow returns a way to connect to a server that seems to need cost for each script call,
// and to run one at a time over all its connections. Its capacity is then known, and far
// below what the machine could offer it. Put a redistest.Proxy in front: like a socket's
// buffer, that keeps the requests that wait, and delivers them even if their client has gone.
func Slow(connect func() (net.Conn, error), cost time.Duration) func() (net.Conn, error) {
	server := &slowServer{cost: cost}
	return func() (net.Conn, error) {
		conn, err := connect()
		if err != nil {
			return nil, err
		}
		return slowConn{conn, server}, nil
	}
}

type slowServer struct {
	cost time.Duration

	mu   sync.Mutex
	idle time.Time // when it will have run all that it was given
}

// accept adds calls to the server's backlog, and returns the time at which it will have run them.
func (s *slowServer) accept(calls int) time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); s.idle.Before(now) {
		s.idle = now
	}
	s.idle = s.idle.Add(time.Duration(calls) * s.cost)
	return s.idle
}

// scriptCall finds the number of keys too, since a call with several does the work of as many.
var scriptCall = regexp.MustCompile(`\r\n(?:eval|EVAL)(?:(?:sha|SHA)\r\n\$40\r\n\w+\r\n\$\d+\r\n(\d+))?`)

type slowConn struct {
	net.Conn
	server *slowServer
}

func (c slowConn) Write(data []byte) (int, error) {
	calls := 0
	for _, match := range scriptCall.FindAllSubmatch(data, -1) {
		keys, _ := strconv.Atoi(string(match[1])) // An EVAL counts as one.
		calls += max(1, keys)
	}
	time.Sleep(time.Until(c.server.accept(calls)))
	return c.Conn.Write(data)
}
