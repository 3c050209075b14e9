package loadtest_test

import (
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// The server runs 1,000 scripts a second. The leases ask for 1,200 renewals a second, and need 400 to survive.
func TestRenewalsAndOtherCallsShareASlowServer(t *testing.T) {
	locktest.OnlyIfLong(t)
	const ttl, length = 9 * time.Second, 18 * time.Second
	w := locktest.RealWorld(t)
	slow := redistest.NewProxy(w, loadtest.Slow(func() (net.Conn, error) { return net.Dial("tcp", w.Server.Addr) }, ms))
	c := clientOn(w, redis.NewClient(memredis.Options(slow.Connect)), interlock.WithTTL(ttl))
	leases := takeMany(w, c, "held:", 3600)
	leases = append(leases, shortLeases(w, c, "short:", 20)...)

	// Each kind of call is served while renewals wait.
	for start := time.Now(); time.Since(start) < length; time.Sleep(100 * ms) {
		lease, err := c.Mutex("free").TryLock(w.Timeout(time.Second))
		w.OK(err)
		w.OK(lease.Extend(w.Timeout(time.Second), ttl))
		w.OK(lease.Unlock(w.Timeout(time.Second)))
	}
	noneLost(w, leases)

	// The leases also survive twice as many acquires as the server can run.
	calls := loadtest.Offer(ownNames(c, "job:"), steady(2000, length))
	noneLost(w, leases)
	rate := calls.Rate(length/2, length)
	w.Logf("%.0f locks a second beside the renewals", rate)
	w.Assert(rate > 50, "only %.0f locks a second were granted beside the renewals", rate)
}
