package health

import (
	"log/slog"
	"strings"
	"testing"
)

func TestKindsOfServer(t *testing.T) {
	for _, c := range []struct {
		info  string
		level slog.Level
		text  string
	}{
		{info: "redis_version:7.0.15 redis_mode:standalone role:master", level: slog.LevelInfo, text: "redis 7.0.15"},
		{info: "redis_mode:standalone role:slave", level: slog.LevelError, text: "replica"},
		{info: "redis_mode:standalone role:active-replica", level: slog.LevelError, text: "active replica"},
		{info: "redis_mode:cluster role:active-replica", level: slog.LevelError, text: "active replica"},
		{info: "garnet_version:1.0.0 redis_version:7.4.3 role:master", level: slog.LevelWarn, text: "--lua and --lua-transaction-mode"},
		{info: "server_name:Garnet redis_mode:cluster role:master", level: slog.LevelWarn, text: "--lua and --lua-transaction-mode"},
	} {
		t.Run(c.info, func(t *testing.T) {
			s := &Server{}
			s.readInfo(strings.ReplaceAll(c.info, " ", "\r\n"), nil)
			for _, f := range s.Findings {
				if f.Level == c.level && strings.Contains(f.Message, c.text) {
					return
				}
			}
			t.Errorf("no finding of level %v says %q: %+v", c.level, c.text, s.Findings)
		})
	}
}
