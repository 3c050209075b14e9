package formattest_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
)

const prefix = "interlock:"

// A recording is what a release left in Redis. The recordings in testdata are never rewritten, because
// every later release must be able to continue from them.
type recording struct {
	Now    int64               `json:"now"` // microseconds
	Locks  map[string][]string `json:"locks"`
	Thin   map[string]string   `json:"thin,omitempty"`
	Handle string              `json:"handle"` // of the lock "detached"
}

func readRecording(w *locktest.World, file string) (r recording) {
	text, err := os.ReadFile(file)
	w.OK(err)
	w.OK(json.Unmarshal(text, &r))
	return r
}

// names returns the names of the recorded locks, in either form.
func (r recording) names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.Locks)), maps.Keys(r.Thin))
	slices.Sort(names)
	return names
}

// load puts one lock into Redis, with its times moved as if it had been recorded a moment ago.
func (r recording) load(w *locktest.World, rdb redis.Cmdable, name string) {
	// A time is recognised by its leading digits. These change every 10,000 s, and no recorded
	// time is further ahead than that. Only the trailer's times are not padded to 16 digits.
	leading := r.Now / 1e10
	times := regexp.MustCompile(fmt.Sprintf(`0?(%d|%d|%d)\d{10}`, leading-1, leading, leading+1))
	shift := time.Now().UnixMicro() - r.Now
	moved := func(stored string) string {
		return times.ReplaceAllStringFunc(stored, func(text string) string {
			micros, err := strconv.ParseInt(text, 10, 64)
			w.OK(err)
			return fmt.Sprintf("%016d", micros+shift)
		})
	}
	for _, member := range r.Locks[name] {
		w.OK(rdb.ZAdd(background, prefix+name, redis.Z{Member: moved(member)}).Err())
	}
	if value, ok := r.Thin[name]; ok {
		w.OK(rdb.Set(background, prefix+name, moved(value), time.Minute).Err())
	}
}
