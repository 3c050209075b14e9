package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

const connectTimeout = 5 * time.Second

// server is the Redis deployment that the flags describe.
type server struct {
	address, sentinel, prefix string
	cluster                   bool
}

func (s *server) declare(flags *flag.FlagSet) {
	flags.StringVar(&s.address, "redis", "", "")
	flags.StringVar(&s.sentinel, "sentinel", "", "")
	flags.BoolVar(&s.cluster, "cluster", false, "")
	flags.StringVar(&s.prefix, "prefix", "interlock:", "")
}

// A connection is a client of a server that has answered.
type connection struct {
	*interlock.Client
	rdb redis.UniversalClient
	// skew is how far the server's clock is ahead of this machine's.
	skew time.Duration
}

func (c *connection) now() time.Time { return time.Now().Add(c.skew) }

func (c *connection) close() {
	_ = c.Close() // Whatever could not be released has been reported, and expires.
	_ = c.rdb.Close()
}

func (s *server) connect(opts ...interlock.ClientOption) (*connection, error) {
	address, err := s.url()
	if err != nil {
		return nil, err
	}
	rdb, err := s.client(address)
	if err != nil {
		return nil, usage("%v", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	now, err := rdb.Time(ctx).Result()
	if err != nil {
		_ = rdb.Close()
		return nil, fmt.Errorf("cannot use Redis at %s: %w", cmp.Or(address.Host, address.Path), err)
	}
	skew := time.Until(now)
	// A plain client on a cluster node would see only that node's share of the locks.
	if !s.cluster && !address.Query().Has("master_name") && address.Scheme != "unix" && rdb.ClusterInfo(ctx).Err() == nil {
		_ = rdb.Close()
		s.cluster = true
		return s.connect(opts...)
	}
	return &connection{interlock.New(rdb, append(opts, interlock.WithPrefix(s.prefix))...), rdb, skew}, nil
}

// url does not repeat an address that it refuses, since any part of it may be the password.
func (s *server) url() (*url.URL, error) {
	text := strings.TrimSpace(cmp.Or(s.address, os.Getenv("REDIS_URL"), "localhost:6379"))
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	address, err := url.Parse(text)
	if err != nil || address.Fragment != "" || address.Scheme != "unix" && strings.Contains(address.Path+address.RawQuery, "@") {
		return nil, usage("the Redis address is not a valid URL or host:port; percent-encode any punctuation in its password")
	}
	if s.sentinel != "" {
		query := address.Query()
		query.Set("master_name", s.sentinel)
		address.RawQuery = query.Encode()
	}
	return address, nil
}

func (s *server) client(address *url.URL) (redis.UniversalClient, error) {
	switch sentinel := address.Query().Has("master_name"); {
	case sentinel && s.cluster:
		return nil, errors.New("--sentinel and --cluster exclude each other")
	case sentinel:
		options, err := redis.ParseFailoverURL(address.String())
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		return redis.NewFailoverClient(options), nil
	case s.cluster:
		options, err := redis.ParseClusterURL(address.String())
		if err != nil {
			return nil, err
		}
		options.ContextTimeoutEnabled = true
		return redis.NewClusterClient(options), nil
	}
	options, err := redis.ParseURL(address.String())
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled = true
	return redis.NewClient(options), nil
}
