package loadtest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// refuseNewConnections sets maxclients to the number of connections that are open.
func refuseNewConnections(server *redistest.Server) {
	server.Do("config", "set", "maxclients", int(server.Stat("connected_clients:")))
}

func TestConnectionsThatWorkAreUsedAtMaxclients(t *testing.T) {
	withAndWithoutMessages(t, func(w *locktest.World, messages bool) {
		c := clientAt(w, w.Server.Addr)
		w.Free(c.Mutex("warm-up"))
		w.Until("the client has subscribed", func() bool { return !messages || len(w.Admin.PubSubChannels(background, "*").Val()) == 1 })
		refuseNewConnections(w.Server)
		calls := loadtest.Offer(func(ctx context.Context, i int) (func() error, error) {
			lease, err := c.Mutex(fmt.Sprint(i % (50 * *scale))).Lock(ctx)
			return func() error { return lease.Unlock(background) }, err
		}, loadtest.Step{Rate: 1000 * *scale, Length: 4 * time.Second})
		refused := w.Server.Stat("rejected_connections:")
		w.Logf("%d of %d calls failed, the 99th percentile is %v, and %.0f connections were refused", len(calls.Failed()), len(calls), calls.Wait(99), refused)
		w.Assert(len(calls.Failed()) == 0 && refused > 0, "the failures are %.300v", fmt.Sprint(calls.Failed()))
	})
}

// Such a client cannot send a pipeline on go-redis's main pool. Its calls must still share their round trips.
func TestWrappedClientKeepsItsLeasesAtMaxclients(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t)
	proxy := w.Server.Proxy()
	proxy.Delay(5 * ms)
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	c := w.NodeOn(struct{ *redis.Client }{rdb}, interlock.WithTTL(3*time.Second)).Warm()
	refuseNewConnections(w.Server)
	leases := takeMany(w, c.Client, "held:", 1000)
	time.Sleep(4 * time.Second)
	for _, lease := range leases {
		w.OK(lease.Err())
	}
}

// faults each last about three seconds, or are over at once.
var faults = map[string]func(*locktest.World){
	"cut subscription": func(w *locktest.World) { w.Server.Do("client", "kill", "type", "pubsub") },
	"flushed scripts":  func(w *locktest.World) { w.Server.Do("script", "flush") },
	"killed connections": func(w *locktest.World) {
		w.Server.Do("client", "kill", "type", "normal")
	},
	"pause":   func(w *locktest.World) { w.OK(loadtest.Freeze(w.Server.Process(), 4*time.Second)) },
	"restart": func(w *locktest.World) { w.Server.Do("save"); w.Server.Restart() },
	"maxclients": func(w *locktest.World) {
		w.Server.Do("config", "set", "maxclients", 1)
		w.Server.Do("client", "kill", "type", "pubsub")
		time.Sleep(outage)
		w.Server.Do("config", "set", "maxclients", 1000)
	},
	"maxmemory": func(w *locktest.World) {
		w.Server.Do("config", "set", "maxmemory", 1)
		time.Sleep(outage)
		w.Server.Do("config", "set", "maxmemory", 0)
	},
}

// A steadyLoad is a client that waits for 200 locks, and passes another lock to a second client and back.
type steadyLoad struct {
	w       *locktest.World
	clients [2]*locktest.Node
}

// section is one hand-over, which takes 50 ms.
func (l steadyLoad) section(i int) error {
	holder, waiter := l.clients[i%2], l.clients[1-i%2]
	lease, err := holder.Mutex("hot", interlock.WithMaxWait(time.Second)).Lock(background)
	if err != nil {
		return err
	}
	time.AfterFunc(45*ms, func() { _ = lease.Unlock(background) }) // If this fails, the waiter does.
	return waiter.Mutex("hot", interlock.WithMaxWait(time.Second)).WithLock(background, locktest.NoWork)
}

// measure returns the commands that Redis runs, those of scripts included, and the messages for each section.
func (l steadyLoad) measure() (commands, messages float64) {
	const sections = 100
	count := func() (float64, float64) {
		return l.w.Server.Stat("total_commands_processed:"), float64(l.w.Server.Calls("publish"))
	}
	commandsBefore, messagesBefore := count()
	tick := time.NewTicker(100 * ms)
	defer tick.Stop()
	for i := range sections {
		l.w.OK(l.section(i))
		<-tick.C
	}
	commands, messages = count()
	return (commands - commandsBefore) / sections, (messages - messagesBefore) / sections
}

func TestCostsReturnToNormalAfterEveryFault(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			onRedis(t, func(w *locktest.World) {
				l, n := steadyLoad{w, [2]*locktest.Node{w.Ready(), w.Ready()}}, 200**scale
				held := takeMany(w, clientAt(w, w.Server.Addr, locktest.LongTTL), "busy:", n)
				for _, lease := range held {
					l.clients[0].Enqueue(l.clients[0].Mutex(lease.Name()))
				}
				time.Sleep(2 * time.Second)
				commands, messages := l.measure()

				busy := w.Do(func(ctx context.Context) error {
					for i := 0; ctx.Err() == nil; i++ {
						_ = l.section(i) // Calls may fail during the fault.
						time.Sleep(50 * ms)
					}
					return nil
				})
				fault(w)
				time.Sleep(15 * time.Second)
				busy.Cancel()
				w.OK(busy.Result())

				commandsAfter, messagesAfter := l.measure()
				w.Logf("commands %.0f, then %.0f; messages %.2f, then %.2f", commands, commandsAfter, messages, messagesAfter)
				w.Assert(commandsAfter <= 1.1*commands && messagesAfter <= 1.1*messages, "the costs have stayed high")
				noneLost(w, held)
			})
		})
	}
}

func TestMessagesReturnToNormalAfterALostSubscription(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		holder, n := w.Ready(locktest.LongTTL), w.Ready()
		for i := range 20 {
			w.Lock(holder.Mutex(fmt.Sprint(i)))
			n.Enqueue(n.Mutex(fmt.Sprint(i)))
		}
		n.Proxy.Cut()
		time.Sleep(8 * time.Second)
		spy := w.Admin.PSubscribe(background, "interlock:*")
		defer spy.Close()
		messages := spy.Channel()
		time.Sleep(3 * time.Second)
		w.Assert(len(messages) > 0 && len(messages) <= 3*3, "got %d messages in 3 s", len(messages))
	})
}
