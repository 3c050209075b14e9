// Package scripts holds the Lua that runs in Redis: a script for each operation,
// and under include/ the code that they share.
//
// Every operation but a batch acts on one key, because a proxy that shards sends a script to its
// first key's server alone. Every script may run twice, or late. ARGV[1] is always
// the script's name, for those who read MONITOR or SLOWLOG. The last arguments are left
// out if they have their defaults, which are 0 or empty unless a header gives another.
//
// A script reads its arguments and the clock, tries its fast paths, and then opens the lock for the
// general path, which is called the engine. An include only defines functions and constants. It takes
// the key and the time as arguments, and includes whatever else it uses. Lua creates a function
// each time that its definition runs, so a script includes a file only just before it needs it.
//
// Most scripts run inside one of the frames under frame/, which gives them the variables in_grace, keeps_key and evicts.
// They say that the server is in its grace period, that the key of a held lock must have no expiry, and that any key may be evicted.
//
// It is public only so that the Lua is easy to find in the repository. It is not
// part of the API.
package scripts

import (
	"cmp"
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The figures that the scripts and the client must agree on. include/format.lua takes them from here.
const (
	// SessionTTL is how long Redis keeps a client's waiters after a heartbeat.
	SessionTTL        = 3 * time.Second
	HeartbeatInterval = time.Second
	// TombstoneTTL is how long Redis refuses a token after a tombstone.
	TombstoneTTL = 10 * time.Second
	// TokenPrefixLength is how many characters the tokens of one call to a Majority have in common.
	TokenPrefixLength = 16
	// DefaultLimit is the number of waiters at which a queue is full, unless a request has its own.
	DefaultLimit = 100_000
)

var constants = strings.NewReplacer(
	"GO.SessionTTL", fmt.Sprint(SessionTTL.Microseconds()),
	"GO.SessionMilliseconds", fmt.Sprintf("'%d'", SessionTTL.Milliseconds()),
	"GO.HeartbeatInterval", fmt.Sprint(HeartbeatInterval.Microseconds()),
	"GO.TombstoneTTL", fmt.Sprint(TombstoneTTL.Microseconds()),
	"GO.TokenPrefixLength", fmt.Sprint(TokenPrefixLength),
	"GO.DefaultLimit", fmt.Sprint(DefaultLimit),
)

//go:embed *.lua include/*.lua frame/*.lua
var files embed.FS

// A Script is one text that Redis runs.
type Script struct {
	Name, Source, SHA string
	// These are the name and the hash in the types that go-redis is given, so that no call has to convert them.
	NameArg []byte
	SHAArg  any
	// Checked is the version that first looks at the server's epoch. It is nil if the script has no frame.
	Checked *Script
	// IsFrequent means that it is worth loading an unchecked version for each epoch.
	IsFrequent bool

	body string
}

// The operations. Each file's header gives its arguments and replies.
var (
	Acquire   = frequent(framed("acquire"))
	Renew     = frequent(framed("renew"))
	Release   = frequent(framed("release"))
	Heartbeat = frequent(framed("heartbeat"))
	Batch     = frequent(framed("batch"))
	Advance   = framed("advance")
	Transfer  = framed("transfer")
	Break     = framed("break")
	Record    = frequent(framed("record"))
	Forget    = framed("forget")
	Capacity  = framed("capacity")
	Reclaim   = framed("reclaim")
	Survey    = framed("survey")
	Page      = load("page")
	Announce  = load("announce")

	All = []*Script{Acquire, Renew, Release, Heartbeat, Batch, Advance, Transfer, Break, Record, Forget, Capacity, Reclaim, Survey, Page, Announce}
)

// Check is the source of the script behind Client.Check.
var Check = load("check").Source

// Sections is the source of the script that shows Client.Check what scripts see of INFO.
var Sections = load("sections").Source

// Command is the source of the script behind Lease.Do.
var Command = load("command").Source

// Guard is the code that goes around a caller's script. It has no line break.
var Guard = strings.ReplaceAll(load("guard").Source, "\n", " ")

var (
	checkedFrame   = read("frame/checked")
	uncheckedFrame = read("frame/unchecked")
)

func newScript(name, source string) *Script {
	source = Pad(source)
	sum := sha1.Sum([]byte(source))
	sha := hex.EncodeToString(sum[:])
	return &Script{Name: name, Source: source, SHA: sha, NameArg: []byte(name), SHAArg: sha}
}

func read(path string) string { return inline(constants.Replace(join(path, map[string]bool{}))) }

func load(name string) *Script { return newScript(name, read(name)) }

// framed returns a script as it runs without a grace period, and with its checked version.
func framed(name string) *Script {
	body := read(name)
	s := newScript(name, inUncheckedFrame(body, false))
	s.body = body
	s.Checked = newScript(name, strings.Replace(checkedFrame, "GO.Script()\n", body, 1))
	return s
}

func frequent(s *Script) *Script {
	s.IsFrequent = true
	return s
}

func inUncheckedFrame(body string, keepsKey bool) string {
	return strings.NewReplacer("GO.KeepsKey", fmt.Sprint(keepsKey), "GO.Script()\n", body).Replace(uncheckedFrame)
}

// Unchecked returns the version for one epoch. The epoch is only in a comment, which gives the text a hash of its own.
func (s *Script) Unchecked(epoch string, keepsKey bool) *Script {
	return newScript(s.Name, inUncheckedFrame(s.body, keepsKey)+"-- epoch "+epoch+"\n")
}

// Marker returns a script that does nothing, and is known by a name. That must be one line.
func Marker(name string) *Script {
	return newScript("marker", "return 'done' -- interlock: "+name+"\n")
}

// Pad adds spaces to a script, up to a multiple of 16 bytes. twemproxy hangs up if one of its buffers ends just after
// the number of keys in an EVAL. Its buffers are multiples of 16 bytes, so that cannot happen behind such a script.
func Pad(source string) string {
	return source + strings.Repeat(" ", -len(source)&15)
}

// join returns a file without its comment lines, and with each line
// "--include name" replaced by that file. A file that is in joined is left out, so a script has each file once.
// If that is inside a block, the code after the block cannot use it, and luacheck says so.
// A line "--script name" is replaced by that whole script, with includes of its own.
func join(path string, joined map[string]bool) string {
	if joined[path] {
		return ""
	}
	joined[path] = true

	text, err := files.ReadFile(path + ".lua")
	if err != nil {
		panic(err) // The files are compiled in.
	}
	var source strings.Builder
	for line := range strings.Lines(string(text)) {
		code := strings.TrimSpace(line)
		if name, found := strings.CutPrefix(code, "--include "); found {
			source.WriteString(join("include/"+name, joined))
		} else if name, found := strings.CutPrefix(code, "--script "); found {
			source.WriteString(read(name))
		} else if code != "" && !strings.HasPrefix(code, "--") {
			source.WriteString(code + "\n")
		}
	}
	return source.String()
}

var (
	declaration = regexp.MustCompile(`(?m)^local ([A-Z_]+) = ('[^']*'|\d+)\n`)
	upperCase   = regexp.MustCompile(`'[^']*'|\b[A-Z_]+\b`)
)

// inline replaces each constant, which is a line "local NAME = literal", by its
// value. Otherwise Lua would bind it to every function that uses it, in every call.
func inline(source string) string {
	values := map[string]string{}
	for _, found := range declaration.FindAllStringSubmatch(source, -1) {
		values[found[1]] = found[2]
	}
	return upperCase.ReplaceAllStringFunc(declaration.ReplaceAllString(source, ""), func(word string) string {
		return cmp.Or(values[word], word)
	})
}
