package transport_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

func TestOnlyTheRefusalsOfRedisProveThatNothingRan(t *testing.T) {
	refusals := []error{
		loading, noScript, readOnly,
		errorReply("BUSY Redis is busy running a script"),
		errorReply("MOVED 1 " + primaryB),
		errorReply("ASK 1 " + primaryB),
		errorReply("TRYAGAIN Multiple keys request during rehashing of slot"),
		errorReply("CLUSTERDOWN The cluster is down"),
		errorReply("MASTERDOWN Link with MASTER is down"),
		errorReply("NOAUTH Authentication required."),
		errorReply("NOPERM this user has no permissions"),
		errorReply("ERR unknown command 'eval'"),
		errorReply("ERR Error running script: @user_script:1: OOM command not allowed"),
		errorReply("MISCONF Errors writing to the AOF file"),
		errorReply("NOREPLICAS Not enough good replicas to write."),
		errorReply("ERR interlock: scripts may not call TIME"),
	}
	others := []error{
		io.EOF,
		errorReply("ERR Connection timed out"),
		errorReply("upstream failure"),
		errorReply("NOPERM no permissions, on @user_script:9"), // The script had started.
		errors.New("LOADING from a hook, and not from Redis"),
	}
	for mayHaveRun, all := range map[bool][]error{false: refusals, true: others} {
		for _, err := range all {
			setup{}.run(t, func(f *fixture) {
				f.answerNext(reply{err: err})
				c := f.send(wire.Call{Key: "job", Retry: wire.RetryAlways})
				f.succeed(c)
				expect(f, "attempts", len(f.attempts()), 2)
				for _, result := range c.reported() {
					expect(f, fmt.Sprintf("may have run after %q", err), result.MayHaveRun, mayHaveRun)
				}
			})
		}
	}
}

func TestWhichErrorsArePermanent(t *testing.T) {
	permanent := []error{
		redis.ErrClosed, fmt.Errorf("wrapped: %w", redis.ErrClosed), badLogin,
		errorReply("NOAUTH Authentication required."),
		errorReply("NOPERM this user has no permissions"),
		errorReply("ERR interlock: scripts may not call TIME"),
		errorReply("ERR The user executing the script can't run this command"),
		errorReply("ERR ACL failure in script"),
		errorReply("ERR unknown command 'eval'"),
		errorReply("ERR Unknown Redis command called from script"),
		errorReply("ERR unsupported command"),
		errorReply("ERR EVAL is not supported"),
	}
	temporary := []error{nil, io.EOF, loading, readOnly, errors.New("dial: protocol not supported")}
	for want, all := range map[bool][]error{true: permanent, false: temporary} {
		for _, err := range all {
			expect(t, fmt.Sprintf("Permanent(%v)", err), transport.Permanent(err), want)
		}
	}
}

func TestAnUnreadableReplyIsAnErrorAndMayHaveRun(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{text: "nonsense"})
		c := f.send(acquire)
		f.succeed(c)
		expectOutcome(f, c.reported()[0], outcome{failed: true, mayHaveRun: true})
	})
}

func TestTheErrorForADamagedLockIsAReply(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{err: errorReply("ERR interlock: damaged lock")})
		result := f.send(acquire).final()
		expectOutcome(f, result, outcome{final: true})
		expect(f, "status", result.Status, wire.Wrong)
	})
}

func TestIsDialError(t *testing.T) {
	expect(t, "a dial", transport.IsDialError(fmt.Errorf("subscribe: %w", &net.OpError{Op: "dial"})), true)
	expect(t, "a read", transport.IsDialError(&net.OpError{Op: "read"}), false)
	expect(t, "a reply", transport.IsDialError(loading), false)
}
