package transport

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

// An idleHook is never run, since its client sends nothing.
type idleHook struct{}

func (idleHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (idleHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (idleHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestABatchIsUsedAgainOnlyIfNoHookOrWrapperCanHaveKeptItsCommands(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	defer client.Close()
	open := func(rdb redis.UniversalClient) *Transport {
		target, err := Open(rdb)
		if err != nil {
			t.Fatal(err)
		}
		return New(target)
	}
	expectReuse := func(what string, transport *Transport, want bool) {
		t.Helper()
		commands := []command{{withSource: true}}
		transport.recycle(&batch{commands: commands})
		if cleared := !commands[0].withSource; cleared != want {
			t.Errorf("%s: the batch is used again: got %t, want %t", what, cleared, want)
		}
	}

	plain := open(client)
	expectReuse("a plain client", plain, true)
	expectReuse("a wrapper", open(struct{ *redis.Client }{client}), false)
	client.AddHook(idleHook{})
	expectReuse("a hook that was added later", plain, false)
	expectReuse("a hook from the start", open(client), false)
}
