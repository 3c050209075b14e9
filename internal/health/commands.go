package health

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
)

// A failure is the error that a command got.
type failure struct{ command, text string }

// A need says how much it matters that a command fails.
type need struct {
	level              slog.Level
	topic, consequence string
}

var (
	required = need{slog.LevelError, "commands", "lock calls fail"}
	unneeded = need{slog.LevelInfo, "commands", "this deployment does not need that"}
)

func (s *Server) needOf(command string) need {
	inCluster := func(n need) need {
		if s.InCluster {
			return n
		}
		return unneeded
	}
	switch command {
	case "PUBLISH", "SUBSCRIBE", "UNSUBSCRIBE":
		return need{slog.LevelWarn, "pubsub", "waiters may have to poll"}
	case "SPUBLISH", "SSUBSCRIBE", "SUNSUBSCRIBE":
		return inCluster(need{slog.LevelWarn, "pubsub", "messages go to every node, which is slower"})
	case "SET", "GET":
		return need{slog.LevelWarn, "commands", "locks are slower"}
	case "SCAN":
		return need{slog.LevelWarn, "commands", "List and Deadlocks fail"}
	case "WAIT":
		if s.Replicas > 0 {
			return required
		}
		return need{slog.LevelWarn, "commands", "WithReplicas cannot be used"}
	case "ASKING":
		if s.InCluster {
			return need{slog.LevelError, "commands", "lock calls fail while their slot moves"}
		}
		return need{slog.LevelWarn, "commands", "locks are slower"} // It is how a script learns that thin locks are safe.
	case "READONLY", "COMMAND", "CLUSTER":
		return inCluster(need{slog.LevelWarn, "commands", "some options of the Cluster client fail"})
	case "SELECT":
		return unneeded // A client that needs it cannot even connect, and judgeCommands says so.
	}
	return required
}

// Each version of Redis has its own words for these.
var (
	denied        = regexp.MustCompile(`NOPERM|ACL failure|executing the script can't`)
	deniedName    = regexp.MustCompile(`permissions to run the '([\w|]+)'`)
	deniedKey     = regexp.MustCompile(`access.* keys?\b`)
	deniedChannel = regexp.MustCompile(`channel`)
)

// explain returns what is wrong, and what to set.
func (f failure) explain() (problem, remedy string) {
	switch {
	case !denied.MatchString(f.text):
		return fmt.Sprintf("fails (%.200s)", strings.TrimSpace(f.text)), "Use a server or a proxy that allows it."
	case deniedKey.MatchString(f.text):
		return "is denied for the locks' keys", "Add ~PREFIX* to the user's ACL rule, with the client's prefix."
	case deniedChannel.MatchString(f.text):
		return "is denied for the client's channels", "Add &PREFIX* to the user's ACL rule, with the client's prefix."
	}
	permission := strings.Replace(strings.ToLower(f.command), "cluster", "cluster|slots", 1)
	return "is denied", fmt.Sprintf("Add +%s to the user's ACL rule.", permission)
}

// states are the conditions in which a server refuses every lock. Each is known by the start of its error.
var states = []struct{ text, problem, remedy string }{
	{"OOM ", "The server's memory is full", "Raise maxmemory, or remove data."},
	{"NOREPLICAS ", "The server has fewer replicas than min-replicas-to-write", "Start its replicas, or lower that setting."},
	{"MISCONF ", "The server cannot save to its disk", "Repair the disk, or make room on it."},
	{"READONLY You", "The server takes no writes", "Connect to the primary."},
	{"LOADING ", "The server is still loading its data", "Check again later."},
	{"BUSY ", "The server is busy with a script", "Wait for it, or use SCRIPT KILL."},
	{"CLUSTERDOWN ", "The Cluster is down", "Start its missing nodes."},
}

func (s *Server) judgeCommands(failures []failure) {
	for _, state := range states {
		if slices.ContainsFunc(failures, func(f failure) bool { return strings.Contains(f.text, state.text) }) {
			s.Add(slog.LevelError, "commands", "%s, so lock calls fail. %s", state.problem, state.remedy)
			return
		}
	}
	// A client that cannot select its database gets that error for every command.
	if i := slices.IndexFunc(failures, func(f failure) bool { return f.command == "EVALSHA" }); i >= 0 {
		if name := deniedName.FindStringSubmatch(failures[i].text); name != nil && name[1] != "evalsha" {
			s.Add(slog.LevelError, "commands", "%s is denied, so no connection works. Add +%s to the user's ACL rule.", strings.ToUpper(name[1]), name[1])
			return
		}
	}
	for _, f := range failures {
		n, isDenied := s.needOf(f.command), denied.MatchString(f.text)
		// Only a denial says anything about these. A server may also refuse them because it is no Cluster, or in a script.
		if !isDenied && (n == unneeded || slices.Contains([]string{"ASKING", "READONLY", "COMMAND", "CLUSTER"}, f.command)) {
			continue
		}
		problem, remedy := f.explain()
		if n == unneeded {
			s.Add(n.level, n.topic, "%s %s, but %s.", f.command, problem, n.consequence)
		} else {
			s.Add(n.level, n.topic, "%s %s, so %s. %s", f.command, problem, n.consequence, remedy)
		}
	}
}
