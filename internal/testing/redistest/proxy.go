package redistest

import (
	"bytes"
	"errors"
	"net"
	"regexp"
	"slices"
	"sync"
	"time"
)

// A Proxy forwards connections to a server, and injects network faults on demand.
type Proxy struct {
	// Addr and Port are where the proxy listens. They are empty for an in-memory proxy.
	Addr, Port string

	upstream func() (net.Conn, error)
	running  sync.WaitGroup
	closed   chan struct{}

	mu                  sync.Mutex
	links               map[*link]struct{}
	traps               []*Trap
	delay, messageDelay time.Duration
	blackHole, refuse   bool
	loseMessages        bool
	resumed             chan struct{} // set during a stall, and closed at its end
	up, down            wireSpeed
}

// NewProxy returns an in-memory Proxy. It has no socket, so clients must use Connect.
func NewProxy(t T, upstream func() (net.Conn, error)) *Proxy {
	p := &Proxy{upstream: upstream, links: map[*link]struct{}{}, closed: make(chan struct{})}
	t.Cleanup(func() {
		close(p.closed)
		p.Refuse(true)
		p.running.Wait()
	})
	return p
}

// Proxy returns a new Proxy for the server. The proxy listens on a loopback port.
func (s *Server) Proxy() *Proxy {
	s.t.Helper()
	p := NewProxy(s.t, func() (net.Conn, error) { return net.Dial("tcp", s.Addr) })
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.t.Cleanup(func() { _ = listener.Close() })
	p.Addr = listener.Addr().String()
	_, p.Port, _ = net.SplitHostPort(p.Addr)
	p.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = p.serve(conn) // The client sees its connection close.
		}
	})
	return p
}

// Connect returns an in-memory connection through the proxy.
func (p *Proxy) Connect() (net.Conn, error) {
	near, far := net.Pipe()
	if err := p.serve(far); err != nil {
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: err}
	}
	return near, nil
}

func (p *Proxy) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// Delay adds d to each direction of every connection.
func (p *Proxy) Delay(d time.Duration) { p.set(func() { p.delay = d }) }

// LimitBandwidth makes all connections share a link that carries that many bits a second in each direction.
func (p *Proxy) LimitBandwidth(bits int) { p.set(func() { p.up.bits, p.down.bits = bits, bits }) }

// A wireSpeed is one direction of a link. With 0 bits it has no limit.
type wireSpeed struct {
	bits int
	free time.Time
}

// arrival returns when data that is sent now will have crossed the link.
func (s *wireSpeed) arrival(data []byte) time.Time {
	if now := time.Now(); s.bits == 0 || s.free.Before(now) {
		s.free = now
	}
	if s.bits > 0 {
		s.free = s.free.Add(time.Duration(8*len(data)) * time.Second / time.Duration(s.bits))
	}
	return s.free
}

// DelayMessages delays only pub/sub messages, by d.
func (p *Proxy) DelayMessages(d time.Duration) { p.set(func() { p.messageDelay = d }) }

// LoseMessages drops only pub/sub messages, while it is on.
func (p *Proxy) LoseMessages(on bool) { p.set(func() { p.loseMessages = on }) }

// BlackHole silently drops all traffic while it is on. A connection that has lost data never forwards
// anything again, because its stream would have a gap.
func (p *Proxy) BlackHole(on bool) { p.set(func() { p.blackHole = on }) }

// Stall pauses all traffic while it is on, as a frozen server does. No data is lost.
func (p *Proxy) Stall(on bool) {
	p.set(func() {
		if on && p.resumed == nil {
			p.resumed = make(chan struct{})
		} else if !on && p.resumed != nil {
			close(p.resumed)
			p.resumed = nil
		}
	})
}

// Refuse closes every connection, and each new one while it is on.
func (p *Proxy) Refuse(on bool) {
	p.set(func() { p.refuse = on })
	if on {
		p.Cut()
	}
}

// Cut closes every connection.
func (p *Proxy) Cut() {
	p.set(func() {
		for l := range p.links {
			l.close()
		}
	})
}

// A Fault is what a Trap does to the request that it catches.
type Fault int

// The Lose faults drop the request or its reply and close the connection. The Swallow faults drop it
// and leave the connection open, but forward nothing more. The Stall faults delay it until
// Trap.Release is called. ReplaceReply lets the request run, and replaces the reply with the error
// that a proxy sends when its server is too slow.
const (
	LoseRequest Fault = iota
	SwallowRequest
	StallRequest
	LoseReply
	SwallowReply
	StallReply
	ReplaceReply
)

// A Trap catches one request.
type Trap struct {
	// Caught is closed when the request reaches the proxy, and Answered when its reply does.
	Caught, Answered chan struct{}

	text     []byte
	fault    Fault
	released chan struct{}
}

// Release lets a stalled request or reply continue.
func (t *Trap) Release() { close(t.released) }

// Trap applies fault to the next request that contains text.
func (p *Proxy) Trap(text string, fault Fault) *Trap {
	t := &Trap{
		Caught: make(chan struct{}), Answered: make(chan struct{}),
		text: []byte(text), fault: fault, released: make(chan struct{}),
	}
	p.set(func() { p.traps = append(p.traps, t) })
	return t
}

type link struct {
	client, server net.Conn
	silent         bool  // nothing more is forwarded; Proxy.mu guards this and trap
	trap           *Trap // the trap that caught the request whose reply is still due
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

type chunk struct {
	data []byte
	due  time.Time
	gate <-chan struct{}
}

func (p *Proxy) serve(client net.Conn) error {
	server, err := p.upstream()
	if err != nil {
		_ = client.Close()
		return err
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.refuse {
		l.close()
		return errors.New("connection refused")
	}
	p.links[l] = struct{}{}
	// A stalled request must reach the server even after its client has disconnected, so the
	// connection to the server stays open until the reply arrives.
	p.pump(client, server, func(c *chunk) bool { return p.filterRequest(l, c) }, func() {
		p.mu.Lock()
		trap := l.trap
		p.mu.Unlock()
		if trap != nil && trap.fault == StallRequest {
			p.await(trap.Answered)
		}
		l.close()
	})
	p.pump(server, client, func(c *chunk) bool { return p.filterReply(l, c) }, func() {
		l.close()
		p.set(func() { delete(p.links, l) })
	})
	return nil
}

// pump copies data in one direction, in the background. It drops the chunks for which pass returns
// false, and writes the others in order, each when it is due. It calls done at the end.
func (p *Proxy) pump(from, to net.Conn, pass func(*chunk) bool, done func()) {
	chunks := make(chan chunk, 1024)
	p.running.Go(func() {
		defer close(chunks)
		buffer := make([]byte, 64<<10)
		for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
			if c := (chunk{data: bytes.Clone(buffer[:n])}); pass(&c) {
				chunks <- c
			}
		}
	})
	p.running.Go(func() {
		defer done()
		for c := range chunks {
			if c.gate != nil {
				p.await(c.gate)
			}
			var resumed chan struct{}
			p.set(func() { resumed = p.resumed })
			if resumed != nil {
				p.await(resumed)
			}
			if wait := time.Until(c.due); wait > 0 {
				select {
				case <-time.After(wait):
				case <-p.closed:
				}
			}
			_, _ = to.Write(c.data) // The reading side notices a closed connection.
		}
	})
}

func (p *Proxy) await(event <-chan struct{}) {
	select {
	case <-event:
	case <-p.closed:
	}
}

func (p *Proxy) filterRequest(l *link, c *chunk) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.due = p.up.arrival(c.data).Add(p.delay)
	if i := slices.IndexFunc(p.traps, func(t *Trap) bool { return bytes.Contains(c.data, t.text) }); i >= 0 {
		l.trap = p.traps[i]
		p.traps = slices.Delete(p.traps, i, i+1)
		close(l.trap.Caught)
		l.applyTrap(c, LoseRequest, SwallowRequest, StallRequest)
	}
	return l.passes(p.blackHole)
}

// message matches a pub/sub message in either protocol. Other replies may arrive in the same read.
var message = regexp.MustCompile(`[*>]3\r\n\$7\r\nmessage\r\n(\$\d+\r\n[^\r]*\r\n){2}`)

func (p *Proxy) filterReply(l *link, c *chunk) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.due = p.down.arrival(c.data).Add(p.delay)
	if bytes.Contains(c.data, []byte("$7\r\nmessage\r\n")) {
		if !p.loseMessages {
			c.due = c.due.Add(p.messageDelay)
		} else if c.data = message.ReplaceAll(c.data, nil); len(c.data) == 0 {
			return false
		}
	}
	if l.trap != nil {
		l.applyTrap(c, LoseReply, SwallowReply, StallReply)
		if l.trap.fault == ReplaceReply {
			c.data = []byte("-ERR Connection timed out\r\n")
		}
		close(l.trap.Answered)
		l.trap = nil
	}
	return l.passes(p.blackHole)
}

// applyTrap applies the link's trap to c if its fault is one of the three given, which are the faults
// of one direction.
func (l *link) applyTrap(c *chunk, lose, swallow, stall Fault) {
	switch l.trap.fault {
	case lose:
		l.silent = true
		l.close()
	case swallow:
		l.silent = true
	case stall:
		c.gate = l.trap.released
	default:
	}
}

func (l *link) passes(blackHole bool) bool {
	if blackHole {
		l.silent = true
	}
	return !l.silent
}
