package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// kinds measures Redis's CPU for each kind of lock without a queue, beside rueidislock's mutex.
func (b *bench) kinds() result {
	server := redistest.Start(b)
	semaphore := func(c *interlock.Client, name string) interlock.Locker { return c.Semaphore(name, 64) }
	reading := func(c *interlock.Client, name string) interlock.Locker { return c.RWMutex(name).RLocker() }
	kinds := []struct {
		name    string
		connect func(addr string) client
		names   func(int) string
	}{
		{name: "rueidislock", connect: connectRueidislock, names: ownName},
		{name: "Mutex", connect: onServer(mutex), names: ownName},
		{name: "Semaphore, own names", connect: onServer(semaphore), names: ownName},
		{name: "Semaphore, one name", connect: onServer(semaphore), names: oneName},
		{name: "Read lock, own names", connect: onServer(reading), names: ownName},
		{name: "Read lock, one name", connect: onServer(reading), names: oneName},
		{name: "Once that is on record, a call", connect: connectOnce, names: ownName},
	}
	times := make([][]float64, len(kinds))
	for range b.rounds {
		for i, kind := range kinds {
			server.Do("flushall")
			t := trial{connect: func() client { return kind.connect(server.Addr) }, server: server, length: b.length / 2}
			times[i] = append(times[i], t.pairCost(64, kind.names)[0])
		}
	}
	table := "| 64 goroutines, no queue | Server CPU for a pair, µs | To rueidislock |\n|---|--:|--:|\n"
	for i, kind := range kinds {
		table += fmt.Sprintf("| %s | %s | %s |\n", kind.name, summary(times[i]), ratio(median(times[i]), median(times[0])))
	}
	return result{sampling: fmt.Sprintf("Medians of %d rounds of %v.", b.rounds, b.length/2), markdown: table}
}

// connectOnce returns a client whose lock is a call of a Once with a result of 32 bytes.
func connectOnce(addr string) client {
	p := processOn(dial(addr))
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			_, _, err := p.Once(name, time.Hour).Do(ctx, func(context.Context) ([]byte, error) { return make([]byte, 32), nil })
			return func() error { return nil }, err
		},
		close: func() error { return errors.Join(p.Close(), p.rdb.Close()) },
	}
}
