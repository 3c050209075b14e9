// Package memredis runs miniredis without sockets, so that it works inside testing/synctest.
package memredis

import (
	"bytes"
	"context"
	"net"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Server is an in-memory Redis whose keys expire by the clock.
type Server struct {
	*miniredis.Miniredis
}

// New returns a running Server.
func New() *Server {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	return &Server{m}
}

// Connect returns a new connection to the server.
func (s *Server) Connect() (net.Conn, error) {
	conn, err := s.Dial()
	if err != nil {
		return nil, err
	}
	return buffer(conn), nil
}

// Options returns go-redis options whose connections come from connect.
func Options(connect func() (net.Conn, error)) *redis.Options {
	return &redis.Options{
		Addr:   "127.0.0.1:0", // Never dialled. It is an IP address because a host name would be resolved.
		Dialer: func(context.Context, string, string) (net.Conn, error) { return connect() },
		// Waiting for a pooled connection uses timers that go-redis shares across synctest bubbles.
		PoolSize:                 1000,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// A bufferedConn is a connection whose writes do not wait for the reader. On a plain net.Pipe, a
// client that is still writing a long pipeline and a server that is already replying block each other.
type bufferedConn struct {
	net.Conn
	writes chan []byte
	closed chan struct{}
	close  func()
}

func buffer(conn net.Conn) net.Conn {
	c := &bufferedConn{Conn: conn, writes: make(chan []byte, 256), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	go func() {
		defer c.close()
		for {
			select {
			case data := <-c.writes:
				if _, err := conn.Write(data); err != nil {
					return
				}
			case <-c.closed:
				return
			}
		}
	}()
	return c
}

func (c *bufferedConn) Write(data []byte) (int, error) {
	select {
	case c.writes <- bytes.Clone(data):
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *bufferedConn) Close() error {
	c.close()
	return c.Conn.Close()
}
