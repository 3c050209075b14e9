package redistest

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Twemproxy is a real sharding proxy in front of two servers. It sends a script to the
// shard of its first key, has neither pub/sub nor SCAN, and answers with an error
// when a shard is silent for a second.
type Twemproxy struct {
	Front  *Server
	Shards []*Server
}

// twemproxy does not log when it starts to listen. But it opens its pools in order, so once the socket
// of the pool "ready" accepts connections, twemproxy also has the port of the pool "locks".
const twemproxyConfig = `locks:
  listen: %[1]s
  redis: true
  distribution: modula
  hash_tag: "{}"
  timeout: 1000
  servers:
    - %[2]s:1 first
    - %[3]s:1 second
ready:
  listen: %[4]s 0600
  redis: true
  servers:
    - %[2]s:1 first
`

// StartTwemproxy starts nutcracker and its shards. Without nutcracker on PATH it
// skips the test, or fails it if INTERLOCK_REQUIRE_REDIS is set.
func StartTwemproxy(t T) *Twemproxy {
	t.Helper()
	binary := find(t, "nutcracker", false)
	p := &Twemproxy{Shards: []*Server{Start(t), Start(t)}}
	// The path of a test's own directory can be too long for a socket.
	dir, err := os.MkdirTemp("", "twemproxy")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "ready")
	p.Front = start(t, func(s *Server) {
		file := s.write("nutcracker.yml", fmt.Sprintf(twemproxyConfig, s.Addr, p.Shards[0].Addr, p.Shards[1].Addr, socket))
		s.argv = []string{binary, "--conf-file", file, "--stats-addr", "127.0.0.1", "--stats-port", FreePort(t)}
		s.listens = func([]byte) bool {
			conn, err := net.Dial("unix", socket)
			return err == nil && conn.Close() == nil
		}
	})
	_ = p.Front.Admin.Close()
	p.Front.Admin = TwemproxyClient(&redis.Options{Addr: p.Front.Addr})
	return p
}

// TwemproxyClient returns a client that avoids the setup commands that make twemproxy close the connection.
func TwemproxyClient(options *redis.Options) *redis.Client {
	options.Protocol, options.DisableIdentity = 2, true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	rdb := redis.NewClient(options)
	rdb.AddHook(refuseHello{})
	return rdb
}

// refuseHello answers HELLO as an old server would. No option stops go-redis from sending it.
type refuseHello struct{}

func (refuseHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (refuseHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (refuseHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return replyError("ERR unknown command 'hello'")
		}
		return next(ctx, cmd)
	}
}

// A replyError is a redis.Error.
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}
