package health

import (
	"cmp"
	"log/slog"
	"strconv"
	"strings"
)

func parseInfo(text string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	return info
}

// readInfo judges the server's settings from INFO. CONFIG would say more, but rented servers block it.
func (s *Server) readInfo(text string, err error) {
	info := parseInfo(text)
	why := "INFO does not show it"
	if err != nil {
		why = "INFO fails"
		remedy := "Behind a proxy, check each server directly."
		if denied.MatchString(err.Error()) {
			remedy = "Add +info to the user's ACL rule."
		}
		s.Add(slog.LevelWarn, "server", "INFO fails (%.200s), so the server's settings could not be checked. %s", err.Error(), remedy)
	} else {
		s.judgeKind(info)
	}
	s.judgeProtection(info)
	for _, c := range []struct {
		topic, field, advice string
		judge                func(map[string]string)
	}{
		{topic: "persistence", field: "aof_enabled", advice: "whether a restart keeps the data", judge: s.judgePersistence},
		{topic: "replicas", field: "connected_slaves", advice: "whether it fails over to replicas", judge: s.judgeReplicas},
	} {
		if info[c.field] == "" {
			s.Add(slog.LevelWarn, c.topic, "This could not be checked, because %s. Check for yourself %s.", why, c.advice)
		} else {
			c.judge(info)
		}
	}
}

func (s *Server) judgeKind(info map[string]string) {
	// Valkey has fields of its own, and keeps an old redis_version for the sake of clients.
	name := cmp.Or(info["server_name"], "redis")
	version := cmp.Or(info["valkey_version"], info["redis_version"], "of an unknown version")
	mode := cmp.Or(info["server_mode"], info["redis_mode"], "unknown")
	switch {
	case mode == "sentinel":
		s.Add(slog.LevelError, "server", "The server is a Sentinel, which stores no locks. Use redis.NewFailoverClient.")
	case info["role"] == "slave":
		s.Add(slog.LevelError, "server", "The server is a replica, which takes no writes. Connect to its primary.")
	case info["role"] == "active-replica":
		s.Add(slog.LevelError, "server", "The server is an active replica. Its peers grant locks too, so two clients can hold the same one. "+
			"Set active-replica no, and connect to the one primary.")
	case info["garnet_version"] != "" || strings.EqualFold(name, "garnet"):
		s.Add(slog.LevelWarn, "server", "The server is Garnet, whose flags could not be checked. Start it with --lua and --lua-transaction-mode. "+
			"Without the second, scripts are not atomic, and a lock can have two holders.")
	case mode == "cluster" && !s.InCluster && s.CanLock():
		// No key was redirected, so this may be a proxy that routes by itself, or a Cluster of one node.
		s.Add(slog.LevelWarn, "server", "The server is a node of a Cluster, and the client does not seem to be. "+
			"Locks fail if their slots move, and other nodes were not checked. Use redis.NewClusterClient.")
	default:
		s.Add(slog.LevelInfo, "server", "The server is %s %s, in the mode %s.", name, version, mode)
	}
}

func (s *Server) judgePersistence(info map[string]string) {
	if info["aof_enabled"] == "1" {
		s.Add(slog.LevelInfo, "persistence", "The append-only file is on. A crash of the machine loses nothing only with appendfsync always.")
	} else {
		s.Add(slog.LevelWarn, "persistence", "The append-only file is off, so a restart forgets Once records, capacities, detached leases, "+
			"and the lock of a holder that misses the grace period. Set appendonly yes if you need those.")
	}
}

func (s *Server) judgeReplicas(info map[string]string) {
	// Every replica counts, also one that can never be promoted. WAIT counts it too,
	// so its acknowledgement could stand in for that of the replica that takes over.
	connected, _ := strconv.Atoi(info["connected_slaves"])
	switch {
	case connected < s.Replicas:
		s.Add(slog.LevelError, "replicas", "Connected replicas: %d. WithReplicas waits for %d, so lock calls fail. Add replicas, or wait for fewer.", connected, s.Replicas)
	case connected > s.Replicas:
		s.Add(slog.LevelWarn, "replicas", "Connected replicas: %d. The client waits for %d, so a failover can lose a new Once record, "+
			"and a holder that is cut off from the new primary can overlap with another. Use WithReplicas(%[1]d, timeout), or protect the data with fences.",
			connected, s.Replicas)
	default:
		s.Add(slog.LevelInfo, "replicas", "Connected replicas: %d, and the client waits for as many.", connected)
	}
}
