package transport_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	ms = time.Millisecond
	// hang is a delay that is longer than any test waits.
	hang = 20 * time.Minute

	loading  = errorReply("LOADING Redis is loading the dataset in memory")
	noScript = errorReply("NOSCRIPT No matching script")
	readOnly = errorReply("READONLY You can't write against a read only replica.")
	badLogin = errorReply("WRONGPASS invalid username-password pair")
)

// An errorReply is an error that Redis sends.
type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}

// A request is one command that the server has received.
type request struct {
	args []string
	at   time.Duration // since the start of the test, or the last reset
	// Connections are numbered from 1. A request that came through the hook has no addr and no conn.
	addr string
	conn int
}

func (r request) name() string   { return r.args[0] }
func (r request) isScript() bool { return r.name() == "eval" || r.name() == "evalsha" }

func (r request) key() string {
	if r.isScript() {
		return r.args[3]
	}
	return r.args[1]
}

// A reply is the server's answer to a request. The zero value is an immediate success:
// "done" for a script, and 0 for a command that returns a number.
type reply struct {
	text   string
	number int64
	err    error
	delay  time.Duration // of the whole batch
}

// A batch is the requests that arrived together.
type batch struct {
	requests []request
}

// A server takes the place of Redis, in virtual time, and records what it receives.
// A client reaches it as a hook, or through connections in memory.
type server struct {
	mu        sync.Mutex
	start     time.Time
	roundTrip time.Duration
	cost      time.Duration // of each request; the server runs one at a time
	busyUntil time.Time
	answer    func(request) reply

	received              []batch
	inFlight, maxInFlight int
	dialled               int
	open                  map[string]int // connections, by address
}

// locked runs access under the server's mutex.
func (s *server) locked(access func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access()
}

// answerWith has answer decide every later reply. It runs under the server's mutex.
func (s *server) answerWith(answer func(request) reply) { s.locked(func() { s.answer = answer }) }

// answerAll gives every later request the same reply.
func (s *server) answerAll(r reply) { s.answerWith(func(request) reply { return r }) }

// answerNext gives these replies to the next scripts. All other requests succeed.
func (s *server) answerNext(replies ...reply) {
	s.answerWith(func(r request) (next reply) {
		if r.isScript() && len(replies) > 0 {
			next, replies = replies[0], replies[1:]
		}
		return next
	})
}

// reset forgets the requests so far, and counts time from now.
func (s *server) reset() {
	synctest.Wait()
	s.locked(func() { s.start, s.received = time.Now(), nil })
}

// batches returns what the server has received, once all goroutines are blocked.
func (s *server) batches() (all []batch) {
	synctest.Wait()
	s.locked(func() { all = slices.Clone(s.received) })
	return all
}

// requests returns the received commands that have one of the names.
func (s *server) requests(names ...string) (found []request) {
	for _, b := range s.batches() {
		for _, r := range b.requests {
			if slices.Contains(names, r.name()) {
				found = append(found, r)
			}
		}
	}
	return found
}

func (s *server) attempts() []request { return s.requests("eval", "evalsha") }

// serve answers one batch, and takes the time that the network and the server need for it.
func (s *server) serve(requests []request) []reply {
	replies := make([]reply, len(requests))
	var delay time.Duration
	s.locked(func() {
		for i := range requests {
			requests[i].at = time.Since(s.start)
			replies[i] = s.answer(requests[i])
			delay = max(delay, replies[i].delay)
		}
		s.received = append(s.received, batch{requests})
		s.inFlight++
		s.maxInFlight = max(s.maxInFlight, s.inFlight)
		work := max(time.Until(s.busyUntil), 0) + time.Duration(len(requests))*s.cost
		s.busyUntil = time.Now().Add(work)
		delay += work + s.roundTrip
	})
	time.Sleep(delay)
	s.locked(func() { s.inFlight-- })
	return replies
}

// serveCommands answers commands that a hook has received.
func (s *server) serveCommands(cmds []redis.Cmder) error {
	requests := make([]request, len(cmds))
	for i, cmd := range cmds {
		requests[i].args = collect(cmd.Args(), argumentText)
	}
	var first error
	for i, r := range s.serve(requests) {
		if r.err != nil {
			cmds[i].SetErr(r.err)
			first = cmp.Or(first, r.err)
			continue
		}
		switch cmd := cmds[i].(type) {
		case interface{ SetVal(string) }:
			cmd.SetVal(cmp.Or(r.text, "done"))
		case interface{ SetVal(int64) }:
			cmd.SetVal(r.number)
		case interface{ SetVal(any) }:
			if requests[i].isScript() {
				cmd.SetVal(cmp.Or(r.text, "done"))
			} else {
				cmd.SetVal(r.number)
			}
		}
	}
	return first
}

// argumentText converts an argument as go-redis does when it writes a command.
func argumentText(arg any) string {
	switch arg := arg.(type) {
	case string:
		return arg
	case []byte:
		return string(arg)
	case encoding.BinaryMarshaler:
		data, _ := arg.MarshalBinary()
		return string(data)
	}
	return fmt.Sprint(arg)
}

// dial is a go-redis Dialer. It opens no socket, whatever the address is.
func (s *server) dial(_ context.Context, _, addr string) (net.Conn, error) {
	near, far := net.Pipe()
	s.locked(func() {
		s.dialled++
		s.open[addr]++
		go s.serveConnection(far, addr, s.dialled)
	})
	return near, nil
}

func (s *server) serveConnection(conn net.Conn, addr string, id int) {
	defer s.locked(func() { s.open[addr]-- })
	defer conn.Close()
	in := bufio.NewReaderSize(conn, 1<<16)
	for {
		var requests []request
		for len(requests) == 0 || in.Buffered() > 0 {
			args, err := readCommand(in)
			if err != nil {
				return
			}
			requests = append(requests, request{args: args, addr: addr, conn: id})
		}
		if _, err := io.WriteString(conn, s.encodeReplies(requests)); err != nil {
			return
		}
	}
}

// encodeReplies answers a batch in the Redis protocol. The handshake takes no time and is not recorded.
func (s *server) encodeReplies(requests []request) string {
	if name := requests[0].name(); name == "hello" || name == "client" {
		return strings.Repeat("-ERR unknown command\r\n", len(requests))
	}
	var out strings.Builder
	for i, r := range s.serve(requests) {
		switch {
		case r.err != nil:
			fmt.Fprintf(&out, "-%v\r\n", r.err)
		case requests[i].isScript():
			fmt.Fprintf(&out, "+%s\r\n", cmp.Or(r.text, "done"))
		default:
			fmt.Fprintf(&out, ":%d\r\n", r.number)
		}
	}
	return out.String()
}

func readCommand(in *bufio.Reader) (args []string, err error) {
	count, err := readLength(in)
	if err != nil {
		return nil, err
	}
	for range count {
		length, err := readLength(in)
		if err != nil {
			return nil, err
		}
		data := make([]byte, length+len("\r\n"))
		if _, err := io.ReadFull(in, data); err != nil {
			return nil, err
		}
		args = append(args, string(data[:length]))
	}
	return args, nil
}

// readLength reads a line such as "*3" or "$5".
func readLength(in *bufio.Reader) (int, error) {
	line, err := in.ReadString('\n')
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(line[1:]))
}

// A hook handles a client's commands, so that the client needs no connection.
type hook func([]redis.Cmder) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error { return h([]redis.Cmder{cmd}) }
}

func (h hook) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error { return h(cmds) }
}
