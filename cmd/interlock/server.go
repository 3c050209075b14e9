package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/transport"
)

// connectTimeout limits one attempt to connect, with the detection of a Cluster.
const connectTimeout = 5 * time.Second

// server is the Redis deployment that the flags describe.
type server struct {
	address, sentinel, prefix string
	cluster, proxy            bool
	tls                       tlsFlags
	gracePeriod               time.Duration
	flags                     *flag.FlagSet
}

func (s *server) declare(flags *flag.FlagSet) {
	s.flags = flags
	flags.StringVar(&s.address, "redis", "", "")
	flags.StringVar(&s.sentinel, "sentinel", "", "")
	flags.BoolVar(&s.cluster, "cluster", false, "")
	flags.BoolVar(&s.proxy, "proxy", false, "")
	flags.StringVar(&s.prefix, "prefix", "interlock:", "")
	flags.DurationVar(&s.gracePeriod, "grace-period", 0, "")
	flags.StringVar(&s.tls.cacert, "cacert", "", "")
	flags.StringVar(&s.tls.cert, "cert", "", "")
	flags.StringVar(&s.tls.key, "key", "", "")
	flags.StringVar(&s.tls.sni, "sni", "", "")
}

// A connection is a client of a server that has answered.
type connection struct {
	*interlock.Client
	rdb  redis.UniversalClient
	mode mode
	// skew is how far the server's clock is ahead of this machine's.
	skew time.Duration
}

func (c *connection) now() time.Time { return time.Now().Add(c.skew) }

func (c *connection) close() {
	_ = c.Close() // Whatever could not be released has been reported, and expires.
	_ = c.rdb.Close()
}

func (s *server) connect(opts ...interlock.ClientOption) (*connection, error) {
	return s.connectWithin(connectTimeout, opts...)
}

func (s *server) connectWithin(limit time.Duration, opts ...interlock.ClientOption) (*connection, error) {
	began := time.Now()
	text := cmp.Or(s.address, os.Getenv("REDIS_URL"), "localhost:6379")
	a, err := parseAddress(strings.TrimSpace(text), s.sentinel)
	if err != nil {
		return nil, usage("%v", err)
	}
	if a.severalNodes && !a.sentinel {
		s.cluster = true
	}
	if s.tls != (tlsFlags{}) && a.url.Scheme == "redis" {
		a.url.Scheme = "rediss"
	}
	rdb, err := s.client(a)
	if err != nil {
		return nil, usage("%v", err)
	}
	c := &connection{rdb: rdb}
	var dials dialRecorder
	rdb.AddHook(&dials)
	if err := within(limit, func(ctx context.Context) error { return s.probe(ctx, c) }); err != nil {
		go rdb.Close() // It may wait for a dial that hangs.
		err = dials.explain(err)
		if errors.As(err, new(x509.HostnameError)) {
			err = fmt.Errorf("%w; give its name with --sni, or verify only its authority with --cacert and ?skip_verify=true", err)
		}
		return nil, fmt.Errorf("cannot use Redis at %s: %w", a.where(), err)
	}
	// A plain client on a cluster node would see only that node's share of the locks.
	if c.mode == modeCluster && !s.cluster && a.url.Scheme != "unix" {
		_ = rdb.Close()
		s.cluster = true
		return s.connectWithin(limit-time.Since(began), opts...)
	}
	// No value of the option equals the default, whose period is shorter on a new server.
	if given(s.flags, "grace-period") {
		opts = append(opts, interlock.WithGracePeriod(s.gracePeriod))
	}
	c.Client = interlock.New(rdb, append(opts, interlock.WithPrefix(s.prefix))...)
	return c, nil
}

var errIsSentinel = errors.New("it is a Sentinel; name the primary with --sentinel")

// probe finds the server's mode and clock skew. A proxy is asked for neither, because it may close the connection.
func (s *server) probe(ctx context.Context, c *connection) (err error) {
	if s.proxy {
		return c.rdb.Ping(ctx).Err()
	}
	c.mode = modeCluster
	if single, ok := c.rdb.(*redis.Client); ok {
		c.mode, err = askMode(ctx, single)
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("it hung up (%w); twemproxy needs --proxy, and TLS needs rediss://", err)
	case err != nil:
		return err
	case c.mode == modeSentinel:
		return errIsSentinel
	}
	now, err := c.rdb.Time(ctx).Result()
	if err == nil {
		c.skew = time.Until(now)
		return nil
	}
	if transport.Permanent(err) && !redis.IsAuthError(err) {
		return nil // The server lacks a command, or the user a permission. The next call names it.
	}
	return err
}

// client returns the go-redis client for an address. Each kind of client has its own type of options.
func (s *server) client(a address) (redis.UniversalClient, error) {
	switch {
	case a.sentinel && s.cluster, a.sentinel && s.proxy, s.cluster && s.proxy:
		return nil, errors.New("--sentinel, --cluster and --proxy exclude each other")
	case a.sentinel:
		return s.sentinelClient(a)
	case s.cluster:
		return s.clusterClient(a)
	}
	return s.singleClient(a)
}

// choosePassword returns the password to log in with, and keeps it out of all messages.
func choosePassword(inURL string) string {
	password := cmp.Or(inURL, os.Getenv("REDISCLI_AUTH"))
	rememberPassword(password)
	return password
}

func (s *server) sentinelClient(a address) (redis.UniversalClient, error) {
	options, err := redis.ParseFailoverURL(a.url.String())
	if err != nil {
		return nil, err
	}
	if err := s.tls.apply(options.TLSConfig, a.skipVerify); err != nil {
		return nil, err
	}
	options.Password = choosePassword(options.Password)
	options.SentinelPassword = choosePassword(options.SentinelPassword)
	options.DB = a.database
	options.ContextTimeoutEnabled = true
	return redis.NewFailoverClient(options), nil
}

func (s *server) clusterClient(a address) (redis.UniversalClient, error) {
	options, err := redis.ParseClusterURL(a.url.String())
	if err != nil {
		return nil, err
	}
	if err := s.tls.apply(options.TLSConfig, a.skipVerify); err != nil {
		return nil, err
	}
	options.Password = choosePassword(options.Password)
	options.ContextTimeoutEnabled = true
	// A Cluster that lacks the database refuses the SELECT, and so the connection.
	options.NewClient = func(node *redis.Options) *redis.Client {
		node.DB = a.database
		return redis.NewClient(node)
	}
	return redis.NewClusterClient(options), nil
}

func (s *server) singleClient(a address) (redis.UniversalClient, error) {
	options, err := redis.ParseURL(a.url.String())
	if err != nil {
		return nil, err
	}
	if err := s.tls.apply(options.TLSConfig, a.skipVerify); err != nil {
		return nil, err
	}
	options.Password = choosePassword(options.Password)
	options.DB = a.database
	options.ContextTimeoutEnabled = true
	if s.proxy {
		options.DisableIdentity = true // twemproxy closes the connection on CLIENT, as it does on HELLO.
	}
	rdb := redis.NewClient(options)
	if s.proxy {
		rdb.AddHook(transport.WithoutHello{})
	}
	return rdb, nil
}
