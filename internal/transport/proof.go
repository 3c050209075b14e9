package transport

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

const (
	// worthProving is how many keys must be in one batch before that makes the client ask for a first proof.
	worthProving = 4
	// probeKeys is so large that a proxy with two equal shards passes once in 10^19 tries.
	probeKeys = 64

	proofLifetime = time.Minute
	// proofRenewal is the age of a proof at which a busy client asks for the next one.
	proofRenewal = 50 * time.Second
	// proofPause is the wait after a proof was dropped or has failed. With each further failure it doubles, up to proofRenewal.
	// It starts short because the cause may pass: a new client may not have subscribed yet.
	proofPause  = time.Second
	echoTimeout = 2 * time.Second
)

// A proof shows that one server has all keys, so that a script may name several.
//
// A sharding proxy sends a script to the server of its first key. The other keys would be locked there too, where no other
// client looks for them, so each would have a second holder. HELLO and INFO prove nothing, since a proxy may forward them to one shard.
// All of these must be true:
//
//   - A message arrives on the subscription. Most such proxies have no pub/sub.
//   - Scripts on many keys all run in the one epoch that a plain INFO shows.
//   - Every key of a script arrives as it was sent. A hook that rewrites keys may know only of the first.
type proof struct {
	until time.Time
	// seen starts again with each proof, from the keys that it has tried.
	seen seenKeys
	// epoch is the latest that a proof or a reply has shown.
	epoch string
	// epochKeys are the keys of the last two replies that showed a change of epoch. Each proof tries them again,
	// because random keys do not find a shard to which a proxy sends only certain names.
	epochKeys [2]string

	// askFrom is when the next proof may be asked for.
	askFrom time.Time
	// pause is the wait that followed the latest failure, or 0 after a success.
	pause time.Duration
	// drops counts the calls of drop. A proof is void if that has changed while it was made.
	drops int
	// echo has an item when an empty message has arrived.
	echo chan struct{}
}

func (p *proof) holds(now time.Time) bool { return now.Before(p.until) }

// drop is called after an error, and after a reply from another epoch. It also voids a proof that is being made.
func (p *proof) drop(now time.Time) {
	p.drops++
	if p.holds(now) {
		p.until = time.Time{}
		p.askFrom = now.Add(proofPause)
	}
}

// onEpoch takes the epoch in which a script on a key has run.
func (p *proof) onEpoch(epoch, key string, now time.Time) {
	if epoch != p.epoch {
		p.epoch = epoch
		p.epochKeys = [2]string{p.epochKeys[1], key}
		p.drop(now)
	}
}

// markSeen notes that a script has run in an epoch, which is empty if it is not known. key is the script's first, by which it was routed.
func (p *proof) markSeen(epoch, key string, now time.Time) {
	if p.holds(now) && epoch == p.epoch {
		p.seen.add(key)
	}
}

func (p *proof) onProven(epoch string, keys []string, asked time.Time) {
	p.seen = newSeenKeys()
	for _, key := range keys {
		p.seen.add(key)
	}
	p.epoch = epoch
	p.until = asked.Add(proofLifetime)
	p.pause = 0
}

func (p *proof) onFailed(now time.Time) {
	p.until = time.Time{}
	p.pause = min(max(2*p.pause, proofPause), proofRenewal)
	p.askFrom = now.Add(p.pause)
}

// HasOneServer reports whether it is proven that one server has all keys, the user's own too. It asks for a proof in the background if one is due.
func (t *Transport) HasOneServer() (proven bool) {
	// A hash tag in the prefix puts all locks on one shard, and the proof tries only the keys of locks.
	if strings.Contains(t.KeyPrefix, "{") {
		return false
	}
	t.locked(func(now time.Time) {
		t.wantProof(nil, now)
		proven = t.proof.holds(now)
	})
	return proven
}

// OnEcho is called when an empty message has arrived on [Transport.EchoChannel].
func (t *Transport) OnEcho() {
	select {
	case t.proof.echo <- struct{}{}:
	default:
	}
}

// wantProof asks for a proof in the background, if that is due.
func (t *Transport) wantProof(calls []*Call, now time.Time) {
	p := &t.proof
	if t.single == nil || t.EchoChannel == "" || t.closed || now.Before(p.askFrom) {
		return
	}
	p.askFrom = now.Add(proofRenewal)
	keys := t.keysToTry(calls)
	drops := p.drops
	go func() {
		epoch, ok := t.prove(keys)
		t.locked(func(later time.Time) {
			if ok && p.drops == drops {
				p.onProven(epoch, keys, now)
			} else {
				p.onFailed(later)
			}
		})
	}()
}

// keysToTry returns random keys, and some that are in use, because a proxy or a hook may have a rule for certain names.
func (t *Transport) keysToTry(calls []*Call) (keys []string) {
	for range probeKeys {
		keys = append(keys, t.KeyPrefix+wire.NewToken())
	}
	for _, c := range calls[:min(len(calls), probeKeys)] {
		keys = append(keys, c.Key)
	}
	for _, key := range t.proof.epochKeys {
		if key != "" {
			keys = append(keys, key)
		}
	}
	return keys
}

// prove does the I/O, through the client as the user gave it.
func (t *Transport) prove(keys []string) (epoch string, ok bool) {
	// The echo comes first, because a proxy without pub/sub may close the connection at INFO.
	epoch, ok = t.surveyWithEcho(keys[0])
	return epoch, ok && t.allRunIn(epoch, keys)
}

// surveyWithEcho returns the epoch of a key's server. ok is false if that shows none, or if its echo does not arrive.
// It also loads the script of a survey.
func (t *Transport) surveyWithEcho(key string) (epoch string, ok bool) {
	select {
	case <-t.proof.echo: // It is an old one.
	default:
	}
	keys := []string{key}
	cmd := newSurvey("eval", scripts.Survey.Checked.Source, keys, t.EchoChannel, wire.Rules{})
	_ = t.rdb.Process(context.Background(), cmd) // The command has the error too.
	epoch, ok = readSurvey(cmd, keys)
	showsEpoch := epoch != "" && epoch != wire.HiddenEpoch
	return epoch, ok && showsEpoch && t.awaitEcho()
}

// allRunIn reports whether a plain INFO, a script on each key, and a script on all of them show the epoch.
func (t *Transport) allRunIn(epoch string, keys []string) bool {
	ctx := context.Background()
	sha := scripts.Survey.Checked.SHA
	// A rule for the epoch saves the script most of its work.
	rules := wire.Rules{Known: []wire.Rule{{Epoch: wire.Epoch{ID: epoch}}}}

	pipe := t.rdb.Pipeline()
	replication := pipe.Info(ctx, "replication")
	cluster := pipe.Info(ctx, "cluster")
	surveys := make([]*redis.Cmd, len(keys))
	for i := range keys {
		surveys[i] = newSurvey("evalsha", sha, keys[i:i+1], "", rules)
		_ = pipe.Process(ctx, surveys[i]) // This only queues the command.
	}
	if _, err := pipe.Exec(ctx); err != nil || !strings.Contains(replication.Val(), "\nmaster_replid:"+epoch) {
		return false
	}
	if strings.Contains(cluster.Val(), "cluster_enabled:1") { // Such a node refuses keys of several slots, even if it has them all.
		return false
	}
	for i, cmd := range surveys {
		if found, ok := readSurvey(cmd, keys[i:i+1]); !ok || found != epoch {
			return false
		}
	}

	// Only now is a script sent with several keys, because a proxy may log that as an error.
	last := newSurvey("evalsha", sha, keys, "", rules)
	_ = t.rdb.Process(ctx, last) // The command has the error too.
	found, ok := readSurvey(last, keys)
	return ok && found == epoch
}

// newSurvey returns an EVAL or an EVALSHA of the checked survey. Unless channel is empty, that publishes an echo there.
func newSurvey(command, script string, keys []string, channel string, rules wire.Rules) *redis.Cmd {
	args := []any{command, script, len(keys)}
	for _, key := range keys {
		args = append(args, key)
	}
	return redis.NewCmd(context.Background(), append(args, scripts.Survey.Name, channel, rules.Encode())...)
}

// readSurvey returns the epoch in which a survey ran. ok is false if it failed, or got other keys than it was sent with.
func readSurvey(cmd *redis.Cmd, keys []string) (epoch string, ok bool) {
	text, err := cmd.Text()
	report, text := wire.CutReport(text)
	reply, err := wire.ParseReply(&wire.Survey{}, text, err)
	return report.ID, err == nil && reply.Text == strings.Join(keys, " ")
}

func (t *Transport) awaitEcho() bool {
	select {
	case <-t.proof.echo:
		return true
	case <-time.After(echoTimeout):
		return false
	case <-t.done:
		return false
	}
}
