package faulttest

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func expectRefusal(w *locktest.World, err error) {
	w.Helper()
	var cause redis.Error
	w.ErrorContains(err, "Redis refused")
	w.Assert(errors.As(err, &cause) && !strings.Contains(err.Error(), "answer"), "got %v", err)
}

// The leases last an hour, so a call that waited for the end of the retries would fail the test.
func TestFaultDeniedCommandIsReportedAsARefusal(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	n := w.Ready(longTTL)
	lease, runner := w.Lock(n.Mutex("job")), w.Runner(n.Once("once", time.Hour))
	w.Server.Do("acl", "setuser", "default", "-del")
	err := lease.Unlock(background)
	expectRefusal(w, err)
	w.IsNot(err, context.DeadlineExceeded)
	expectRefusal(w, runner.Return("result", nil).Result())

	w.Server.Do("acl", "setuser", "default", "+del")
	w.Unlock(w.Lock(w.Node().Mutex("job")))
	w.Once(w.Node().Once("once", time.Hour), returning("again")).Got("result")
}

func TestFaultErrorThatLastsIsReportedAsARefusal(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		lease, runner := w.Lock(n.Mutex("job")), w.Runner(n.Once("once", time.Hour))
		w.Mem.SetError("READONLY You can't write against a read only replica.")
		expectRefusal(w, lease.Unlock(background))
		expectRefusal(w, runner.Return("result", nil).Result())
		expectRefusal(w, n.Close())
	})
}

func TestHooksRunWhenReplicasMayTakeLongerThanTheReadTimeout(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	redistest.StartReplica(w, w.Server, w.Server.Port)
	rdb := redis.NewClient(&redis.Options{Addr: w.Server.Addr, ReadTimeout: 1500 * ms})
	rdb.AddHook(tenantHook)
	lease := w.Lock(w.NodeOn(rdb, longTTL).Mutex("job", interlock.WithReplicas(1, 10*time.Second)))
	w.OK(lease.Extend(background, 2*time.Hour))
	w.Assert(w.Admin.TTL(background, "tenant:interlock:job").Val() > time.Hour, "the extension missed the key")
}
