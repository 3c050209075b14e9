// Package scripts holds the Lua that runs in Redis: a script for each operation,
// and under include/ the code that they share.
//
// Every script acts on one key, because a proxy that shards sends a script to its
// first key's server alone. Every script may run twice, or late. ARGV[1] is always
// the script's name, for those who read MONITOR or SLOWLOG.
//
// It is public only so that the Lua is easy to find in the repository. It is not
// part of the API.
package scripts

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strings"
)

//go:embed *.lua include/*.lua
var files embed.FS

// A Script is one operation, with what it includes.
type Script struct {
	Name, Source, SHA string
}

// The operations. Each file's header gives its arguments and replies.
var (
	Acquire   = load("acquire")
	Renew     = load("renew")
	Release   = load("release")
	Heartbeat = load("heartbeat")
	Advance   = load("advance")
	Transfer  = load("transfer")
	Break     = load("break")
	Page      = load("page")
	Record    = load("record")
	Forget    = load("forget")
	Capacity  = load("capacity")
	Announce  = load("announce")

	All = []*Script{Acquire, Renew, Release, Heartbeat, Advance, Transfer, Break, Page, Record, Forget, Capacity, Announce}
)

func load(name string) *Script {
	source := join(name)
	sum := sha1.Sum([]byte(source))
	return &Script{name, source, hex.EncodeToString(sum[:])}
}

// join returns a file without its comment lines, and with each line
// "--include name" replaced by that file.
func join(path string) string {
	text, err := files.ReadFile(path + ".lua")
	if err != nil {
		panic(err) // The files are compiled in.
	}
	var source strings.Builder
	for line := range strings.Lines(string(text)) {
		code := strings.TrimSpace(line)
		if name, found := strings.CutPrefix(code, "--include "); found {
			source.WriteString(join("include/" + name))
		} else if code != "" && !strings.HasPrefix(code, "--") {
			source.WriteString(code + "\n")
		}
	}
	return source.String()
}
