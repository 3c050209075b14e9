package health

import (
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/interlock/interlock/internal/grace"
)

// No real server that the tests can start hides these fields, or hides them only from scripts.
func TestServersThatHideFieldsFromScripts(t *testing.T) {
	const (
		replication = "master_replid:abc"
		memory      = "used_memory:1\nmaxmemory:100\nmaxmemory_policy:volatile-lru"
		refused     = "-ERR This Redis command is not allowed from script"
	)
	for _, c := range []struct {
		view        view
		level       slog.Level
		topic, text string
	}{
		{view: view{replication: "role:master", memory: memory}, level: slog.LevelWarn, topic: "grace", text: "no master_replid"},
		{view: view{replication: refused, memory: refused}, level: slog.LevelWarn, topic: "grace", text: "not allowed from script"},
		{view: view{replication: refused, memory: refused}, level: slog.LevelError, topic: "eviction", text: "not allowed from script"},
		{view: view{replication: replication}, level: slog.LevelError, topic: "eviction", text: "no maxmemory_policy"},
		{view: view{replication: replication, memory: "maxmemory_policy:volatile-lru"}, level: slog.LevelError, topic: "eviction", text: "no maxmemory."},
	} {
		s := &Server{Grace: grace.Config{Period: grace.DefaultPeriod}, views: []view{c.view}}
		s.readInfo(memory, nil)
		matches := func(f Finding) bool {
			return f.Level == c.level && f.Topic == c.topic && strings.Contains(f.Message, c.text)
		}
		if !slices.ContainsFunc(s.Findings, matches) {
			t.Errorf("%q: no finding of level %v on %s says %q: %+v", c.view, c.level, c.topic, c.text, s.Findings)
		}
	}
}
