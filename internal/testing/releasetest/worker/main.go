// Command worker is one process of a fleet:
//
//	worker LOCK-NAME OWNER ADDRESS...
//
// One address means a single server, and several mean a Cluster. The worker holds one lease at
// a time. It reads one command from each line of its input, and answers each with one line.
//
// It is built against each release and against the working tree. So it may use only the API of the
// format 1 release, except in files that the build tag "format1" excludes.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

type worker struct {
	locks    *interlock.Client
	lockName string
	owner    string
	lease    *interlock.Lease
	// options apply to every lock that the worker takes.
	options []interlock.Option
	// stopJob passes an outcome to the background job, waits for the job to end, and returns its answer.
	stopJob func(outcome error) (string, error)
	// nextLeader returns the next value from Election.Observe. It is nil until the first observe command.
	nextLeader func() (string, error)
}

func main() {
	w := &worker{lockName: os.Args[1], owner: os.Args[2]}
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: os.Args[3:]})
	// With this TTL, no test passes because a lease expired.
	w.locks = interlock.New(rdb, interlock.WithTTL(time.Hour), interlock.WithOwner(w.owner))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		command, known := commands[words[0]]
		if !known {
			fmt.Println("unknown command")
			continue
		}
		fmt.Println(describe(command(context.Background(), w, words[1:])))
	}
}

// describe returns the line that answers a command. It names an error by its kind, because
// the text of an error may differ between releases.
func describe(answer string, err error) string {
	switch {
	case err == nil:
		return answer
	case errors.Is(err, interlock.ErrLocked):
		return "locked"
	case errors.Is(err, interlock.ErrLeaseLost):
		return "lost"
	case errors.Is(err, interlock.ErrDeadlock):
		return "deadlock"
	case errors.Is(err, errJobFailed):
		return "failed"
	}
	return fmt.Sprintf("error %q", err)
}
