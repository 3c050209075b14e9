// Command worker is one process of a fleet: worker ADDRESS OWNER. It holds one lease at
// a time. It reads a command from each line of its input, and answers each with a line.
//
// It is also built against the first release, with the tag "released". So only
// files that this tag excludes may use newer API, and none may import a newer package.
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
	locks *interlock.Client
	lease *interlock.Lease
	// options apply to every lock that it takes.
	options []interlock.Option
	// finish ends what runs in the background, and returns its outcome.
	finish func() (string, error)
}

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	// With this TTL, no test passes because a lease expired.
	w := &worker{locks: interlock.New(rdb, interlock.WithTTL(time.Hour), interlock.WithOwner(os.Args[2]))}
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

// describe names errors by their kind, since their text may differ between releases.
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
	}
	return fmt.Sprintf("error %q", err)
}
