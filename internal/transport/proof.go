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
	// worthProving is how many keys must be in one batch before the client asks for a proof.
	worthProving = 4
	// probeKeys is so large that a proxy with two equal shards passes once in 10^19 tries.
	probeKeys = 64

	proofLifetime = time.Minute
	// proofRenewal is when a busy client asks again. After a refusal it waits as long, and after a lost proof for proofPause.
	proofRenewal = 50 * time.Second
	proofPause   = time.Second
	echoTimeout  = 2 * time.Second
)

// A proof shows that one server has all keys, so that a script may name several.
//
// A sharding proxy sends a script to the server of its first key. The other keys would be locked there too, where no other
// client looks for them, so each would have a second holder. A server's own word is no proof, since a proxy may pass it on.
// All of these must be true:
//
//   - A message arrives on the subscription. Most such proxies have no pub/sub.
//   - Scripts on many keys all run in the one epoch that a plain INFO shows.
//   - Every key of a script arrives as it was sent. A hook that rewrites keys may know only of the first.
type proof struct {
	epoch string
	until time.Time
	// askFrom is when the next one may be asked for. dropped counts the proofs that were dropped.
	askFrom time.Time
	dropped int
	// echo has an item when an empty message has arrived.
	echo chan struct{}
}

func (p *proof) holds(now time.Time) bool { return now.Before(p.until) }

// drop is called after an error, and after a reply from another epoch. It also voids a proof that is being made.
func (p *proof) drop(now time.Time) {
	p.dropped++
	if p.holds(now) {
		p.until = time.Time{}
		p.askFrom = now.Add(proofPause)
	}
}

// onEpoch takes the epoch that a reply has shown.
func (p *proof) onEpoch(epoch string, now time.Time) {
	if p.holds(now) && epoch != p.epoch {
		p.drop(now)
	}
}

// HasOneServer reports whether it is proven that one server has all keys. If not, it may ask for a proof in the background.
func (t *Transport) HasOneServer() (proven bool) {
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

// wantProof asks for a proof if that is due. The keys of the calls are tried beside random ones, in case a rule of a proxy or a hook names them.
func (t *Transport) wantProof(calls []*Call, now time.Time) {
	p := &t.proof
	if t.single == nil || t.EchoChannel == "" || t.closed || now.Before(p.askFrom) {
		return
	}
	p.askFrom = now.Add(proofRenewal)
	var keys []string
	for range probeKeys {
		keys = append(keys, t.KeyPrefix+wire.NewToken())
	}
	for _, c := range calls[:min(len(calls), probeKeys)] {
		keys = append(keys, c.Key)
	}
	dropped := p.dropped
	go func() {
		epoch, ok := t.prove(keys)
		t.locked(func(later time.Time) {
			switch {
			case p.dropped != dropped:
				p.askFrom = later.Add(proofPause)
			case ok:
				p.epoch = epoch
				p.until = now.Add(proofLifetime)
			default:
				p.until = time.Time{}
			}
		})
	}()
}

// prove does the I/O, through the client as the user gave it.
func (t *Transport) prove(keys []string) (epoch string, ok bool) {
	ctx := context.Background()
	survey := scripts.Survey.Checked
	newSurvey := func(command, script, channel string, keys ...string) *redis.Cmd {
		args := []any{command, script, len(keys)}
		for _, key := range keys {
			args = append(args, key)
		}
		// A rule for the epoch saves the script most of its work.
		rules := wire.Rules{Known: []wire.Rule{{Epoch: wire.Epoch{ID: epoch}}}}
		return redis.NewCmd(ctx, append(args, survey.Name, channel, rules.Encode())...)
	}

	// The echo comes first, because a proxy without pub/sub may close the connection at INFO.
	select {
	case <-t.proof.echo: // It is an old one.
	default:
	}
	first := newSurvey("eval", survey.Source, t.EchoChannel, keys[0])
	_ = t.rdb.Process(ctx, first) // The command has the error too.
	epoch, ok = readSurvey(first, keys[:1])
	if !ok || epoch == "" || epoch == wire.HiddenEpoch || !t.awaitEcho() {
		return "", false
	}

	pipe := t.rdb.Pipeline()
	info := pipe.Info(ctx, "replication")
	cluster := pipe.Info(ctx, "cluster")
	cmds := make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		cmds[i] = newSurvey("evalsha", survey.SHA, "", key)
		_ = pipe.Process(ctx, cmds[i]) // This only queues the command.
	}
	if _, err := pipe.Exec(ctx); err != nil || !strings.Contains(info.Val(), "\nmaster_replid:"+epoch) {
		return "", false
	}
	if strings.Contains(cluster.Val(), "cluster_enabled:1") { // Such a node refuses keys of several slots, even if it has them all.
		return "", false
	}
	for i, cmd := range cmds {
		if found, ok := readSurvey(cmd, keys[i:i+1]); !ok || found != epoch {
			return "", false
		}
	}

	// Only now is a script sent with several keys, because a proxy may log that as an error.
	last := newSurvey("evalsha", survey.SHA, "", keys...)
	_ = t.rdb.Process(ctx, last)
	found, ok := readSurvey(last, keys)
	return epoch, ok && found == epoch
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
