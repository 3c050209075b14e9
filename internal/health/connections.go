package health

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/interlock/interlock/internal/transport"
)

// A balancer chooses a server for each new connection. So the user's pool proves nothing: it may be
// small, and its connections may all lead to one server. The check opens connections of its own instead.
//
// They are opened in groups. Those of a group stay open together, for a balancer that chooses the server with the
// fewest connections, and are few enough for a rented server's limit. If a balancer chooses between two servers
// at random, the chance that all 64 connections reach the same one is below 1 in 10^18.
const (
	groups    = 8
	groupSize = 8
)

// connect returns a client with one connection, which is made as those of the user's client are.
// It cannot have the user's hooks, because go-redis does not show them.
func connect(like *redis.Options, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{
		Network:                      like.Network,
		Addr:                         addr,
		Dialer:                       like.Dialer, // This one does the TLS handshake, and asks the Sentinels.
		DialTimeout:                  like.DialTimeout,
		OnConnect:                    like.OnConnect,
		Username:                     like.Username,
		Password:                     like.Password,
		CredentialsProvider:          like.CredentialsProvider,
		CredentialsProviderContext:   like.CredentialsProviderContext,
		StreamingCredentialsProvider: like.StreamingCredentialsProvider,
		DB:                           like.DB,
		PoolSize:                     1,
		ContextTimeoutEnabled:        true,
		// A retry could reach another server, and so hide the answer of the first.
		MaxRetries:    -1,
		DialerRetries: 1,
		// The rest avoids the commands on which a proxy may hang up.
		Protocol:        2,
		DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{
			Mode: maintnotifications.ModeDisabled,
			// Otherwise go-redis looks the address up in DNS, even the placeholder of a Sentinel's client.
			EndpointType: maintnotifications.EndpointTypeNone,
		},
	})
	client.AddHook(transport.WithoutHello{})
	return client
}

// An answer is what one new connection got.
type answer[T any] struct {
	value T
	err   error
}

// askNewConnections calls ask on each of many new connections to addr. It stops early if a whole group fails.
func askNewConnections[T any](like *redis.Options, addr string, ask func(*redis.Client) (T, error)) []answer[T] {
	var answers []answer[T]
	for range groups {
		group := make([]answer[T], groupSize)
		clients := make([]*redis.Client, groupSize)
		var asking sync.WaitGroup
		for i := range group {
			clients[i] = connect(like, addr)
			asking.Go(func() { group[i].value, group[i].err = ask(clients[i]) })
		}
		asking.Wait()
		for _, client := range clients {
			_ = client.Close()
		}
		answers = append(answers, group...)
		if !slices.ContainsFunc(group, func(a answer[T]) bool { return a.err == nil }) {
			break
		}
	}
	return answers
}

const (
	// markScript stores a key for a minute, so that it goes away even if this process dies.
	// It first tries the commands that remove the key, and so stores nothing if they are denied.
	markScript = `
		redis.call('DEL', KEYS[1])
		redis.call('PEXPIRE', KEYS[1], 60000)
		redis.call('ZADD', KEYS[1], 0, 'mark')
		return redis.call('PEXPIRE', KEYS[1], 60000)`
	// probeScript returns 1 if the key is there, and otherwise 0. Its ZADD changes nothing,
	// but a server that takes no writes refuses it.
	probeScript = `redis.call('ZADD', KEYS[1], 'XX', 0, 'mark') return redis.call('ZLEXCOUNT', KEYS[1], '-', '+')`
	// unmarkScript is a script because an ACL rule or a proxy that allows the locks need not allow anything else.
	unmarkScript = `return redis.call('DEL', KEYS[1])`
)

// tryNewConnections finds out whether every connection to the address reaches the same data. It stores
// a key through one, and looks for it through the others. Comparing the servers' ids would not do: INFO
// may be denied, and a sharding proxy rightly has several servers behind it.
//
// It returns an error if it could not find that out.
func (s *Server) tryNewConnections(ctx context.Context, key string) error {
	if s.Options == nil {
		return errors.New("the kind of client is not known")
	}
	keys := []string{key}
	marker := connect(s.Options, s.Options.Addr)
	defer marker.Close()
	if err := marker.Eval(ctx, markScript, keys).Err(); err != nil {
		s.judgeConnectionError(err)
		return err
	}
	answers := askNewConnections(s.Options, s.Options.Addr, func(client *redis.Client) (bool, error) {
		return client.Eval(ctx, probeScript, keys).Bool()
	})
	_ = marker.Eval(context.WithoutCancel(ctx), unmarkScript, keys).Err() // If this fails, the key expires.

	if slices.Contains(answers, answer[bool]{value: false, err: nil}) {
		s.Add(slog.LevelError, "server", "Connections to this address reach different servers, so two clients can hold the same lock. "+
			"Connect to one primary, without a balancer. For independent servers, use Majority.")
		return nil
	}
	var err error
	for _, a := range answers {
		if a.err != nil && s.CanLock() { // One finding is enough.
			s.judgeConnectionError(a.err)
			err = a.err
		}
	}
	return err
}

// judgeConnectionError adds a finding if a server would give the error to a lock call too. A connection that only fails
// does not count: the check itself may have reached the server's limit on connections, and a lock call would connect again.
func (s *Server) judgeConnectionError(err error) {
	if state, found := stateOf(err.Error()); found {
		s.addState(state)
	} else if redis.IsAuthError(err) {
		s.Add(slog.LevelError, "server", "New connections are refused (%.200s), so lock calls fail. Give every server behind this address the client's user and password.", err)
	}
}
