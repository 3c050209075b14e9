package inbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
)

const (
	// maxShardChannels bounds the sharded subscriptions of a client. Further locks get their messages by plain pub/sub.
	maxShardChannels = 1024
	// A channel is dropped when it has not been wanted for between one and two of these.
	idleTime = 15 * time.Second
	// After a failure, a primary is left alone for retryPause. After a refusal, all are for refusalPause.
	retryPause   = 500 * time.Millisecond
	refusalPause = time.Minute
)

// ShardOwner holds the callbacks of [Shards]. They are not called under its mutex.
type ShardOwner struct {
	// Primary returns the client of the node that has a key.
	Primary func(key string) *redis.Client
	Message func(channel, payload string)
	// Lost is called after a connection has failed. affects reports whether messages about a key may have been lost with it.
	Lost func(affects func(key string) bool)
}

// Shards are a client's sharded subscriptions on a Cluster, with a connection to each primary that has some.
//
// A script that finds no subscriber publishes in the plain way, and a break is always published in both ways.
// So nothing is repaired here. A connection that fails is dropped with its channels, and they come back when they are next wanted.
type Shards struct {
	channel string // the client's plain one
	owner   ShardOwner
	refused atomic.Pointer[time.Time] // when a server last said that it lacks the command, or the user the permission

	mu        sync.Mutex
	primaries map[*redis.Client]*primary
	channels  map[string]*shardChannel
	sweeper   *time.Timer // nil while there is nothing to drop
	closed    bool
}

type primary struct {
	inbox    *Inbox
	failedAt time.Time // zero while it works
}

type shardChannel struct {
	primary *primary
	wanted  bool // since the last sweep
}

// NewShards returns Shards that do nothing until a channel is wanted.
func NewShards(channel string, owner ShardOwner) *Shards {
	return &Shards{channel: channel, owner: owner, primaries: map[*redis.Client]*primary{}, channels: map[string]*shardChannel{}}
}

// Suffix returns the end of the name of the client's channel in a key's slot, or "" while sharded pub/sub is refused.
func (s *Shards) Suffix(key string) string {
	if s.isRefused() {
		return ""
	}
	return suffixFor(s.channel, key)
}

func (s *Shards) isRefused() bool {
	at := s.refused.Load()
	return at != nil && time.Since(*at) < refusalPause
}

// WantGrants subscribes in the background to the client's channel in a key's slot, or keeps that subscription.
func (s *Shards) WantGrants(key string) {
	if suffix := s.Suffix(key); suffix != "" {
		s.want(s.channel+suffix, key)
	}
}

// WantAnnouncements does the same for the channel of an election, whose name is the key.
func (s *Shards) WantAnnouncements(key string) {
	if !s.isRefused() {
		s.want(key, key)
	}
}

// want subscribes to a channel on the primary of key. If it cannot, it does nothing, and messages come by plain pub/sub.
func (s *Shards) want(channel, key string) {
	node := s.owner.Primary(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.primaries[node]
	if c := s.channels[channel]; c != nil && c.primary == p {
		c.wanted = true
		return
	}
	s.remove(channel) // If it is there, its slot has moved.
	if node == nil || s.closed || len(s.channels) >= maxShardChannels {
		return
	}
	if p != nil && time.Since(p.failedAt) < retryPause {
		return
	}
	if p == nil || !p.failedAt.IsZero() {
		p = s.connect(node)
	}
	s.channels[channel] = &shardChannel{primary: p, wanted: true}
	p.inbox.Add(channel)
	if s.sweeper == nil {
		s.sweeper = time.AfterFunc(idleTime, s.sweep)
	}
}

func (s *Shards) connect(node *redis.Client) *primary {
	p := &primary{}
	p.inbox = New(node, Sharded, Owner{
		Message:    s.owner.Message,
		Subscribed: func(string) {},
		Needed:     func() bool { return false },
		Failed:     func(err error) { s.onFailed(p, err) },
	})
	s.primaries[node] = p
	return p
}

func (s *Shards) remove(channel string) {
	if c := s.channels[channel]; c != nil {
		c.primary.inbox.Remove(channel)
		delete(s.channels, channel)
	}
}

func (s *Shards) onFailed(p *primary, err error) {
	now := time.Now()
	if transport.Permanent(err) && !errors.Is(err, redis.ErrClosed) { // go-redis closes the client of a node that has left.
		s.refused.Store(&now)
	}
	lost := map[uint16]bool{}
	s.mu.Lock()
	p.failedAt = now
	p.inbox.cancel()
	for channel, c := range s.channels {
		if c.primary == p {
			lost[slotOf(channel)] = true
			delete(s.channels, channel)
		}
	}
	s.mu.Unlock()
	s.owner.Lost(func(key string) bool { return lost[slotOf(key)] })
}

// sweep drops the channels that are idle, and the connections that then have none.
func (s *Shards) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	inUse := map[*primary]bool{}
	for channel, c := range s.channels {
		if c.wanted {
			c.wanted = false
			inUse[c.primary] = true
		} else {
			s.remove(channel)
		}
	}
	for node, p := range s.primaries {
		if !inUse[p] {
			p.inbox.cancel()
			delete(s.primaries, node)
		}
	}
	if len(s.channels) > 0 && !s.closed {
		s.sweeper.Reset(idleTime)
	} else {
		s.sweeper = nil
	}
}

// Restart drops every connection. Call it when a message has not arrived.
func (s *Shards) Restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.primaries {
		p.inbox.Restart()
	}
}

// Close unsubscribes permanently. It waits until that is done or ctx ends.
func (s *Shards) Close(ctx context.Context) {
	s.mu.Lock()
	s.closed = true
	if s.sweeper != nil {
		s.sweeper.Stop()
	}
	primaries := slices.Collect(maps.Values(s.primaries))
	s.mu.Unlock()
	for _, p := range primaries {
		p.inbox.Close(ctx)
	}
}
