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
	required = need{level: slog.LevelError, topic: "commands", consequence: "lock calls fail"}
	unneeded = need{level: slog.LevelInfo, topic: "commands", consequence: "this deployment does not need that"}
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
		return need{level: slog.LevelWarn, topic: "pubsub", consequence: "waiters may have to poll"}
	case "SPUBLISH", "SSUBSCRIBE", "SUNSUBSCRIBE":
		return inCluster(need{level: slog.LevelWarn, topic: "pubsub", consequence: "messages go to every node, which is slower"})
	case "SET", "GET", "MGET":
		return need{level: slog.LevelWarn, topic: "commands", consequence: "locks are slower"}
	case "PERSIST":
		return need{level: slog.LevelWarn, topic: "commands", consequence: "locks cannot be protected from eviction"}
	case "SCAN":
		return need{level: slog.LevelWarn, topic: "commands", consequence: "List and Deadlocks fail"}
	case "WAIT":
		if s.Replicas > 0 {
			return required
		}
		return need{level: slog.LevelWarn, topic: "commands", consequence: "WithReplicas cannot be used"}
	case "ASKING":
		if s.InCluster {
			return need{level: slog.LevelError, topic: "commands", consequence: "lock calls fail while their slot moves"}
		}
		// ASKING is how a script learns that thin locks are safe.
		return need{level: slog.LevelWarn, topic: "commands", consequence: "locks are slower"}
	case "READONLY", "COMMAND", "CLUSTER":
		return inCluster(need{level: slog.LevelWarn, topic: "commands", consequence: "some options of the Cluster client fail"})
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

// A state is a condition in which a server refuses locks, whatever their commands. It is known by a part of its error.
type state struct{ text, problem, remedy string }

var states = []state{
	{text: "OOM ", problem: "The server's memory is full", remedy: "Raise maxmemory, or remove data."},
	{text: "NOREPLICAS ", problem: "The server has fewer replicas than min-replicas-to-write", remedy: "Start its replicas, or lower that setting."},
	{text: "MISCONF ", problem: "The server cannot save to its disk", remedy: "Repair the disk, or make room on it."},
	{text: "READONLY You", problem: "The server takes no writes", remedy: "Connect to the primary."},
	{text: "LOADING ", problem: "The server is still loading its data", remedy: "Check again later."},
	{text: "BUSY ", problem: "The server is busy with a script", remedy: "Wait for it, or use SCRIPT KILL."},
	{text: "CLUSTERDOWN ", problem: "The Cluster is down", remedy: "Start its missing nodes, and assign every slot."},
}

// stateOf looks anywhere in the text of an error, because older servers put words of their own before an error in a script.
func stateOf(text string) (state, bool) {
	for _, s := range states {
		if strings.Contains(text, s.text) {
			return s, true
		}
	}
	return state{}, false
}

func (s *Server) addState(state state) {
	s.Add(slog.LevelError, "commands", "%s, so lock calls fail. %s", state.problem, state.remedy)
}

// judgeCommands adds a finding for each failure that matters, or only one if they have a common cause.
func (s *Server) judgeCommands(failures []failure) {
	for _, f := range failures {
		if state, found := stateOf(f.text); found {
			s.addState(state)
			return
		}
	}
	if name := deniedAtConnect(failures); name != "" {
		s.Add(slog.LevelError, "commands", "%s is denied, so no connection works. Add +%s to the user's ACL rule.", strings.ToUpper(name), name)
		return
	}
	for _, f := range failures {
		switch f.command {
		case "PERSIST":
			s.persistGap = f.gap()
		case "SUBSCRIBE":
			s.signalGap = f.gap()
		}
		n := s.needOf(f.command)
		// Only a denial says anything about these. A server may also refuse them because it is no Cluster, or in a script.
		onlyDenialCounts := n == unneeded || slices.Contains([]string{"ASKING", "READONLY", "COMMAND", "CLUSTER"}, f.command)
		if onlyDenialCounts && !denied.MatchString(f.text) {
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

// deniedAtConnect returns the command that go-redis needs for a new connection and may not run, such as select.
// Every command then fails with that denial. So it shows as a failure of EVALSHA that names another command.
func deniedAtConnect(failures []failure) string {
	for _, f := range failures {
		if f.command != "EVALSHA" {
			continue
		}
		if name := deniedName.FindStringSubmatch(f.text); name != nil && name[1] != "evalsha" {
			return name[1]
		}
	}
	return ""
}
