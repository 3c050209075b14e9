//go:build unix

package faulttest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func init() { roles["scheduler"] = scheduler }

// doTick runs work once for a tick, with its fence as the result, and prints what it learns:
//
//	tick:<n> made <fence>   this call's run was recorded
//	tick:<n> got <fence>    another's was
func doTick(ctx context.Context, locks *interlock.Client, tick int64, work func()) error {
	name := fmt.Sprint("tick:", tick)
	result, ran, err := locks.Once(name, chaosKeep).Do(ctx, func(ctx context.Context) ([]byte, error) {
		work() // It ignores ctx, so that stale runners try to record.
		return fmt.Append(nil, interlock.FromContext(ctx).Fence()), nil
	})
	if err == nil {
		fmt.Println(name, map[bool]string{true: "made", false: "got"}[ran], string(result))
	}
	return err
}

// checkTicks checks that all who were given a tick's result have the one in Redis, and
// that at most one was told that it made it. It returns how many ticks it met.
func checkTicks(n *locktest.Node, lines []string) (int, error) {
	records, made := map[string]string{}, map[string]bool{}
	for _, line := range lines {
		words := strings.Fields(line)
		name, what, result := words[0], words[1], words[2]
		if what != "made" && what != "got" {
			continue
		}
		if records[name] == "" {
			record, _, err := n.Once(name, chaosKeep).Do(background, returning("missing"))
			records[name] = string(record)
			if err != nil {
				return 0, err
			}
		}
		if result != records[name] || what == "made" && made[name] {
			return 0, fmt.Errorf("%q, but the record is %s, and was made before: %v", line, records[name], made[name])
		}
		made[name] = made[name] || what == "made"
	}
	return len(records), nil
}

const (
	scheduledTicks = 20
	tickInterval   = 500 * ms
)

// scheduler does each tick when its own clock says so, and catches up after a restart.
// Its arguments are an address, its number, and when it takes the first tick to be due.
func scheduler(args []string) {
	locks := interlock.New(redis.NewClient(&redis.Options{Addr: args[0]}), interlock.WithTTL(chaosTTL))
	first, err := time.Parse(time.RFC3339Nano, args[2])
	fatal(err)
	var wg sync.WaitGroup
	for tick := range int64(scheduledTicks) {
		time.Sleep(time.Until(first.Add(time.Duration(tick) * tickInterval)))
		work := func() {
			fmt.Printf("tick:%d begun %s\n", tick, args[1])
			time.Sleep(200 * ms)
		}
		wg.Go(func() {
			for err := doTick(background, locks, tick, work); err != nil; err = doTick(background, locks, tick, work) {
				exitIfUnexpected(err)
			}
		})
	}
	wg.Wait()
	fatal(locks.Close())
}

func TestSchedulersWithSkewedClocksRecordEachTickOnce(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.RealWorld(t)
	begun := make(chan int, 1000)
	out, history := collectLines(w, func(line string) {
		if _, number, found := strings.Cut(line, " begun "); found {
			i, _ := strconv.Atoi(number)
			begun <- i
		}
	})
	schedulers, proxies := make([]child, 3), make([]*redistest.Proxy, 3)
	first := time.Now().Add(2 * time.Second)
	start := func(i int) {
		skew := time.Duration(i-1) * 2 * time.Second
		schedulers[i] = spawn(w, "scheduler", out, proxies[i].Addr, fmt.Sprint(i), first.Add(skew).Format(time.RFC3339Nano))
	}
	for i := range schedulers {
		proxies[i] = w.Server.Proxy()
		start(i)
	}

	// Faults hit the schedulers that have just begun a run, and last long enough for the others' clocks to catch up.
	faults, kinds := processFaults(w, schedulers, start), []string{"kill", "pause", "partition"}
	repairs, due := make([]func(), 3), make(chan int, 3)
	injected, active := rand.IntN(3), 0
	faultCounts := map[string]int{}
	for faultsEnd := time.After(scheduledTicks * tickInterval); faultsEnd != nil || active > 0; {
		select {
		case i := <-begun:
			if faultsEnd != nil && repairs[i] == nil && (len(faultCounts) < 3 || rand.IntN(2) == 0) {
				kind := kinds[injected%3]
				repairs[i] = faults[kind](i, proxies[i])
				faultCounts[kind]++
				injected, active = injected+1, active+1
				time.AfterFunc(chaosTTL/2+rand.N(3*time.Second), func() { due <- i })
			}
		case i := <-due:
			repairs[i]()
			repairs[i], active = nil, active-1
		case <-faultsEnd:
			faultsEnd = nil
		}
	}
	finish(w, schedulers...)
	lines := history()
	ticks, err := checkTicks(w.Node(), lines)
	w.OK(err)
	w.Assert(ticks == scheduledTicks && len(faultCounts) > 0, "%d ticks were recorded, under the faults %v", ticks, faultCounts)
	w.Logf("faults: %v; %d runs were begun", faultCounts, strings.Count(strings.Join(lines, " "), " begun "))
}
