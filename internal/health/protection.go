package health

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// This file judges whether locks are protected from restarts, failovers and eviction.
// It looks only at what a server allows, and never at its epoch. So the verdict is the same during a grace period.

// A gap is why a protection is missing, and what to set. The zero value means that nothing is missing.
type gap struct{ cause, remedy string }

func (f failure) gap() gap {
	problem, remedy := f.explain()
	return gap{cause: f.command + " " + problem, remedy: remedy}
}

// A view has the sections of INFO as a script gets them on one server. One that fails is a "-" and the error.
type view struct{ replication, memory string }

// shardKeys is how many keys are used to reach the shards behind one address.
const shardKeys = 64

// readViews finds out what scripts see. That may differ from what a client sees, and behind a proxy it differs from shard to shard.
func (s *Server) readViews(ctx context.Context) error {
	keys := []string{s.Key}
	if !s.InCluster {
		// The names are fixed, so that every run reaches the same shards. Nothing is stored under them.
		keys = make([]string, shardKeys)
		for i := range keys {
			keys[i] = fmt.Sprintf("%scheck:%d", s.Prefix, i)
		}
	}
	var replies []*redis.Cmd
	_, err := s.Client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		if s.Grace.Period > 0 {
			// The scratch locks have no grace period, so only this shows that a checked script can run.
			pipe.Eval(ctx, scripts.Survey.Checked.Source, keys[:1], scripts.Survey.Name, wire.Rules{}.Encode())
		}
		for _, key := range keys {
			replies = append(replies, pipe.Eval(ctx, scripts.Sections, []string{key}))
		}
		return nil
	})
	if isReply(err) {
		s.Add(slog.LevelError, "commands", "A script that reads INFO fails (%.200s), so lock calls fail. Remove the cause, or use WithGracePeriod(0).", err.Error())
		return nil
	}
	if err != nil {
		return err
	}
	for _, reply := range replies {
		sections, err := reply.StringSlice()
		if err != nil || len(sections) != 2 {
			return fmt.Errorf("unreadable reply %.100q", fmt.Sprint(reply.Val()))
		}
		s.views = append(s.views, view{replication: sections[0], memory: sections[1]})
	}
	return nil
}

// gapIn returns why a protection cannot work that needs these fields of a section.
func (s *Server) gapIn(section string, fields ...string) gap {
	if s.Grace.Period == 0 {
		return gap{cause: "the grace period is 0", remedy: "Leave out WithGracePeriod(0) or --grace-period 0."}
	}
	if text, failed := strings.CutPrefix(section, "-"); failed {
		return failure{command: "INFO", text: text}.gap()
	}
	info := parseInfo(section)
	for _, field := range fields {
		if info[field] == "" {
			return gap{cause: "INFO shows scripts no " + field, remedy: "Use a server that shows it."}
		}
	}
	return gap{}
}

// judgeProtection takes the settings that a client has read from INFO, if any.
func (s *Server) judgeProtection(settings map[string]string) {
	if len(s.views) == 0 {
		s.judgeEviction(settings, s.gapIn(""))
	}
	for _, v := range s.views {
		s.judgeRestarts(s.gapIn(v.replication, "master_replid"))

		missing := s.gapIn(v.memory, "maxmemory_policy", "maxmemory", "used_memory")
		if memory := parseInfo(v.memory); memory["maxmemory_policy"] != "" {
			s.judgeEviction(memory, missing)
		} else {
			s.judgeEviction(settings, missing)
		}
	}
}

func (s *Server) judgeRestarts(missing gap) {
	switch {
	case missing != gap{}:
		s.Add(slog.LevelWarn, "grace", "Locks are not protected from a restart or a failover, because %s. One that loses a lock admits a second holder. %s",
			missing.cause, missing.remedy)
	case s.signalGap != gap{} && !s.Grace.Explicit:
		s.Add(slog.LevelWarn, "grace", "Locks are only partly protected from an empty restart, because %s. Without pub/sub, a new client may take the server "+
			"for an unused one, and grant a lock before its holder is back. %s Or give WithGracePeriod, which then applies in full.",
			s.signalGap.cause, s.signalGap.remedy)
	default:
		s.Add(slog.LevelInfo, "grace", "Holders keep their locks through a restart or a failover. New locks then pause for up to %v.", s.Grace.Period)
	}
}

// judgeEviction takes the server's settings, and why scripts cannot act on them, if that is so.
func (s *Server) judgeEviction(settings map[string]string, missing gap) {
	policy := settings["maxmemory_policy"]
	level := slog.LevelError
	when := ""
	if settings["maxmemory"] == "0" {
		level = slog.LevelWarn
		when = " as soon as maxmemory is set"
	}
	isVolatile := strings.HasPrefix(policy, "volatile")
	if isVolatile && missing == (gap{}) {
		missing = s.persistGap
	}

	switch {
	case policy == "":
		s.Add(slog.LevelWarn, "eviction", "This could not be checked, because INFO does not show maxmemory_policy. Locks may not be protected from eviction. "+
			"Check for yourself that maxmemory-policy is noeviction.")
	case policy == "noeviction":
		s.Add(slog.LevelInfo, "eviction", "maxmemory-policy is noeviction.")
	case isVolatile && missing != gap{}:
		s.Add(level, "eviction", "maxmemory-policy is %s, and locks are not protected from eviction, because %s. So a full server will evict locks%s, "+
			"and admit a second holder. %s Or set the policy to noeviction.", policy, missing.cause, when, missing.remedy)
	case isVolatile && len(s.views) == 0:
		s.Add(slog.LevelWarn, "eviction", "maxmemory-policy is %s. Whether held locks are protected from it could not be checked, because no lock was tried here.", policy)
	case isVolatile:
		s.Add(slog.LevelInfo, "eviction", "maxmemory-policy is %s, and held locks are protected from it. A full server may still evict Once records and capacities.", policy)
	case strings.HasPrefix(policy, "allkeys") && missing == gap{}:
		s.Add(level, "eviction", "maxmemory-policy is %s, under which no lock is safe, so every call that acquires one will fail%s. "+
			"Set it to noeviction or volatile-*.", policy, when)
	default:
		s.Add(level, "eviction", "maxmemory-policy is %s, so a full server will evict locks%s, and admit a second holder. Set it to noeviction.", policy, when)
	}
}
