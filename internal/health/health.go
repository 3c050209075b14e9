// Package health finds out whether a server, with a user's permissions, can keep the library's promises.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/scripts"
)

// A Finding is explained in package interlock.
type Finding struct {
	Level   slog.Level
	Topic   string
	Server  string
	Message string
}

// A Server is one primary, and what the client expects of it.
type Server struct {
	Addr string
	// Client is the user's, which routes Key to this server. Node reaches the server directly. Outside a Cluster they are the same.
	Client, Node redis.UniversalClient
	// Options say how Node connects. They are nil if the kind of client is not known.
	Options   *redis.Options
	InCluster bool
	Prefix    string
	// Key is an unused key under the prefix. It is empty if no lock is to be tried on this server.
	Key      string
	TTL      time.Duration
	Replicas int
	Grace    grace.Config

	Findings []Finding

	// views are empty if no script was tried.
	views []view
	// persistGap is why a lock's key cannot lose its expiry. signalGap is why holders cannot tell new clients that the server has been used.
	persistGap, signalGap gap
}

// Add adds a finding, unless the server has it already.
func (s *Server) Add(level slog.Level, topic, format string, args ...any) {
	f := Finding{Level: level, Topic: topic, Server: s.Addr, Message: fmt.Sprintf(format, args...)}
	if !slices.Contains(s.Findings, f) {
		s.Findings = append(s.Findings, f)
	}
}

// CanLock reports whether a scratch key may be stored. If a command fails, or
// the next connection may reach another server, the key might be left behind. After an
// error about eviction, a scratch lock that works would wrongly suggest that other locks do.
func (s *Server) CanLock() bool {
	for _, f := range s.Findings {
		if f.Level == slog.LevelError && slices.Contains([]string{"commands", "server", "eviction"}, f.Topic) {
			return false
		}
	}
	return s.Key != ""
}

// Examine adds what can be found without taking a lock. It fails if the server does not answer, or does not accept the password.
func (s *Server) Examine(ctx context.Context) error {
	if s.Key != "" {
		if err := s.tryServer(ctx); err != nil {
			return err
		}
	}
	if s.CanLock() {
		if err := s.readViews(ctx); err != nil {
			return err
		}
	}
	s.readInfo(s.Node.Info(ctx).Result())
	return nil
}

// tryServer first makes sure that keys and connections reach the right server, and stops if they do not.
// What the commands then showed would depend on chance: on the scratch key, or on the connection that they got.
func (s *Server) tryServer(ctx context.Context) error {
	// A hook may change the key, and the new connections have no hooks.
	keyInRedis, err := s.Client.Eval(ctx, "return KEYS[1]", []string{s.Key}).Text()
	if err != nil && !isReply(err) {
		return err
	}
	if !s.InCluster { // For a Cluster's client, ExamineCluster has done this.
		s.tryRouting(ctx)
	}
	if !s.CanLock() {
		return nil
	}
	unchecked := s.tryNewConnections(ctx, cmp.Or(keyInRedis, s.Key))
	if !s.CanLock() {
		return nil
	}
	if err := s.tryCommands(ctx); err != nil {
		return err
	}
	// A missing command also stops the check of the connections, and has been reported by now.
	if unchecked != nil && s.CanLock() {
		s.Add(slog.LevelWarn, "server", "Whether all connections reach the same server could not be checked (%.200s). "+
			"Check for yourself that no balancer spreads them over several.", unchecked)
	}
	return nil
}

// isReply reports whether err is the answer of a server that has accepted the password.
func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply) && !redis.IsAuthError(err)
}

// tryCommands tries each command that the library needs, in a way that stores nothing.
func (s *Server) tryCommands(ctx context.Context) error {
	var failures []failure
	try := func(command string, err error) {
		if err != nil {
			failures = append(failures, failure{command: command, text: err.Error()})
		}
	}
	// No script has this hash, so a server that works says NOSCRIPT. The fastest of three calls is the round trip.
	roundTrip := time.Hour
	var err error
	for range 3 {
		start := time.Now()
		err = s.Client.EvalSha(ctx, strings.Repeat("0", 40), []string{s.Key}).Err()
		if !isReply(err) {
			return err
		}
		roundTrip = min(roundTrip, time.Since(start))
	}
	if !redis.HasErrorPrefix(err, "NOSCRIPT") {
		try("EVALSHA", err)
	}
	s.judgeRoundTrip(roundTrip)

	// The script publishes a message, so the subscription comes first.
	pubsub := s.Node.Subscribe(ctx)
	defer pubsub.Close()
	subscribeErr := confirmed(ctx, pubsub, pubsub.Subscribe(ctx, s.Key))
	try("SUBSCRIBE", subscribeErr)

	start := time.Now()
	reply, err := s.Client.Eval(ctx, scripts.Check, []string{s.Key}, s.Key, s.Grace.Channel).StringSlice()
	if err != nil && !isReply(err) {
		return err
	}
	try("EVAL", err)
	// The reply has the key, the time, the error of the holders' channel, and then the name and the error of each command that failed.
	if len(reply) >= 3 {
		now, _ := strconv.ParseInt(reply[1], 10, 64) // It is 0 without TIME.
		s.judgeClock(now, start, time.Now())
		if reply[2] != "" {
			s.signalGap = failure{command: "PUBLISH", text: reply[2]}.gap()
		}
		for pair := range slices.Chunk(reply[3:], 2) {
			failures = append(failures, failure{command: pair[0], text: pair[1]})
		}
		if subscribeErr == nil && !slices.Contains(reply, "PUBLISH") {
			s.judgeMessages(reply[0], confirmed(ctx, pubsub, nil))
		}
	}
	if subscribeErr == nil {
		try("UNSUBSCRIBE", confirmed(ctx, pubsub, pubsub.Unsubscribe(ctx, s.Key)))
		try("SSUBSCRIBE", confirmed(ctx, pubsub, pubsub.SSubscribe(ctx, s.Key)))
		try("SUNSUBSCRIBE", confirmed(ctx, pubsub, pubsub.SUnsubscribe(ctx, s.Key)))
	}
	// A proxy may hang up on these. So here any error means that the command is missing.
	try("WAIT", s.Node.Do(ctx, "wait", 0, 1).Err())
	try("SCAN", s.Node.Scan(ctx, 0, "", 1).Err())
	try("CLUSTER", s.Node.ClusterSlots(ctx).Err())
	try("COMMAND", s.Node.Do(ctx, "command", "count").Err())
	s.judgeCommands(failures)
	return nil
}

// confirmed waits for the next reply or message, unless sending has failed.
func confirmed(ctx context.Context, pubsub *redis.PubSub, sendErr error) error {
	if sendErr != nil {
		return sendErr
	}
	_, err := pubsub.ReceiveTimeout(ctx, 3*time.Second)
	return err
}

func (s *Server) judgeMessages(keyInRedis string, delivery error) {
	if delivery != nil {
		s.signalGap = gap{cause: "messages from scripts do not arrive", remedy: "Connect without the proxy, if there is one."}
	}
	switch {
	case keyInRedis != s.Key:
		s.Add(slog.LevelWarn, "pubsub", "A hook or a proxy rewrites keys, so waiters get no messages and poll. Use WithPrefix instead.")
	case delivery != nil:
		s.Add(slog.LevelWarn, "pubsub", "A message from a script did not arrive (%v), so waiters poll. Connect without the proxy, if there is one.", delivery)
	default:
		s.Add(slog.LevelInfo, "pubsub", "Messages from scripts arrive.")
	}
}

func (s *Server) judgeRoundTrip(d time.Duration) {
	d = d.Round(10 * time.Microsecond)
	if d > s.TTL/10 {
		s.Add(slog.LevelWarn, "latency", "A round trip takes %v, so a few slow renewals lose a lease of %v. Set a TTL of at least %v.", d, s.TTL, 20*d)
	} else {
		s.Add(slog.LevelInfo, "latency", "A round trip takes %v.", d)
	}
}

// judgeClock takes a reading of the server's clock that was made between two local times.
func (s *Server) judgeClock(micros int64, from, to time.Time) {
	if micros == 0 {
		return
	}
	clock := time.UnixMicro(micros)
	// Only the distance from that interval counts, so a slow round trip does not look like a wrong clock.
	off := max(from.Sub(clock), clock.Sub(to))
	if off > time.Second {
		s.Add(slog.LevelWarn, "clock", "The server's clock is %v away from this machine's. If the servers' clocks differ as much, "+
			"a failover can end leases early or lower the fences. Synchronise the clocks.", off.Round(100*time.Millisecond))
	} else {
		s.Add(slog.LevelInfo, "clock", "The server's clock is within a second of this machine's.")
	}
}
