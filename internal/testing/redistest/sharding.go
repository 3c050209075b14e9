package redistest

import (
	"bufio"
	"bytes"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// A ShardingProxy is in front of two servers, and is hard to tell from one standalone server.
//
// It sends a script to the shard of its first key, whatever its other keys are. The first shard answers
// every other command, such as HELLO and INFO. A subscriber gets the messages of both shards.
type ShardingProxy struct {
	Addr   string
	Shards []*Server

	route   atomic.Pointer[func(key string) int]
	running sync.WaitGroup
}

// StartShardingProxy starts a proxy that routes by [ShardByHash], and its shards.
func StartShardingProxy(t T) *ShardingProxy {
	t.Helper()
	p := &ShardingProxy{Shards: []*Server{Start(t), Start(t)}}
	p.Route(ShardByHash)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	p.Addr = listener.Addr().String()
	p.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			defer client.Close() // When the listener has been closed.
			p.running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.running.Wait()
	})
	return p
}

// Route sets the function that returns the index of a key's shard. No connection is closed, and no key is moved.
func (p *ShardingProxy) Route(shardOf func(key string) int) { p.route.Store(&shardOf) }

// ShardByHash spreads keys over two shards. If a key has a hash tag, only that counts.
func ShardByHash(key string) int {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		key = tag
	}
	return int(crc32.ChecksumIEEE([]byte(key)) % 2)
}

type shardConn struct {
	net.Conn
	replies *bufio.Reader
}

// serve forwards the commands of one client, one at a time, until a connection fails.
func (p *ShardingProxy) serve(client net.Conn) {
	defer client.Close()
	var shards []shardConn
	for _, server := range p.Shards {
		conn, err := net.Dial("tcp", server.Addr)
		if err != nil {
			return
		}
		defer conn.Close()
		shards = append(shards, shardConn{Conn: conn, replies: bufio.NewReader(conn)})
	}
	commands := bufio.NewReader(client)
	for {
		command, args, err := readValue(commands)
		if err != nil {
			return
		}
		var reply []byte
		switch strings.ToLower(args[0]) {
		case "subscribe":
			p.serveSubscriber(client, io.MultiReader(bytes.NewReader(command), commands), shards)
			return
		case "eval", "evalsha":
			reply, err = shards[(*p.route.Load())(args[3])].do(command)
		case "hello": // Both shards must speak the protocol that it chooses.
			if _, err = shards[1].do(command); err == nil {
				reply, err = shards[0].do(command)
			}
		default:
			reply, err = shards[0].do(command)
		}
		if err != nil {
			return
		}
		_, _ = client.Write(reply) // The next read notices a closed connection.
	}
}

func (s shardConn) do(command []byte) (reply []byte, err error) {
	if _, err := s.Write(command); err != nil {
		return nil, err
	}
	reply, _, err = readValue(s.replies)
	return reply, err
}

// serveSubscriber sends the remaining commands to both shards. The client gets the replies of the first, and the messages of both.
func (p *ShardingProxy) serveSubscriber(client net.Conn, commands io.Reader, shards []shardConn) {
	for i, shard := range shards {
		p.running.Go(func() {
			defer client.Close()
			for value, words, err := readValue(shard.replies); err == nil; value, words, err = readValue(shard.replies) {
				isMessage := len(words) > 0 && words[0] == "message"
				if i == 0 || isMessage {
					_, _ = client.Write(value) // The copy below notices a closed connection.
				}
			}
		})
	}
	// The second shard goes first, so that it has usually subscribed when the first one confirms.
	_, _ = io.Copy(io.MultiWriter(shards[1], shards[0]), commands) // Any error ends the connection.
}

// readValue reads one value of RESP2 or RESP3. It returns the value's bytes, and the bulk strings in it.
func readValue(in *bufio.Reader) (value []byte, words []string, err error) {
	value, err = in.ReadBytes('\n')
	if err != nil {
		return nil, nil, err
	}
	kind := value[0]
	length, _ := strconv.Atoi(string(bytes.TrimSpace(value[1:]))) // Only the kinds below have one.
	switch kind {
	case '$', '=':
		if length < 0 {
			return value, nil, nil
		}
		data := make([]byte, length+len("\r\n"))
		_, err = io.ReadFull(in, data)
		return append(value, data...), []string{string(data[:length])}, err
	case '*', '>', '~', '%':
		if kind == '%' { // A map has a key and a value for each entry.
			length *= 2
		}
		for range length {
			item, itemWords, err := readValue(in)
			if err != nil {
				return nil, nil, err
			}
			value = append(value, item...)
			words = append(words, itemWords...)
		}
	}
	return value, words, nil
}
