package interlocktest

import (
	"fmt"
	"net"
	"sync/atomic"
)

// errOutage is a network error, and so is the one inside it, which go-redis returns after a failed handshake.
var errOutage = &net.OpError{Op: "use", Err: fmt.Errorf("interlocktest: outage: %w", net.ErrClosed)}

// A link is the network between one client and its server.
type link struct {
	server  *server
	outages atomic.Int64 // the number of outages in progress
	wasCut  atomic.Bool
}

// connect succeeds even in an outage, and the connection fails when it is used. Failed
// dials would make go-redis log, and start a goroutine that can outlive the test.
func (l *link) connect() (net.Conn, error) {
	conn, err := l.server.Connect()
	if err != nil {
		return nil, err
	}
	return linkConn{Conn: conn, link: l}, nil
}

// A linkConn passes nothing during an outage.
type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) Write(data []byte) (int, error) {
	if c.link.outages.Load() > 0 {
		return 0, c.cut()
	}
	return c.Conn.Write(data)
}

func (c linkConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if c.link.outages.Load() > 0 {
		return 0, c.cut()
	}
	return n, err
}

// cut closes the connection itself: go-redis 9.22 leaves one open if its handshake fails.
func (c linkConn) cut() error {
	_ = c.Close()
	return errOutage
}
