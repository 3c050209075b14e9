package locktest

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// redialingClient returns a go-redis client whose pool has just failed to dial in the background, and now sleeps.
func redialingClient(w *World) *redis.Client {
	logging.Disable()
	refused := errors.New("refused")
	dials := make(chan struct{}, 100)
	rdb := redis.NewClient(&redis.Options{
		Addr:          "127.0.0.1:0",
		PoolSize:      1,
		MaxRetries:    -1,
		DialerRetries: 1,
		// Otherwise the client has a second goroutine, which would be found first.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			dials <- struct{}{}
			return nil, refused
		},
	})
	w.Is(rdb.Ping(background).Err(), refused)
	w.Wait(dials, "the dial for the command")
	w.Wait(dials, "the dial in the background")
	return rdb
}

func TestAClosedPoolThatStillSleepsIsNoLeak(t *testing.T) {
	w := &World{T: t}
	w.OK(redialingClient(w).Close())
	w.OK(findLeaks())
}

func TestAPoolThatIsNotClosedIsALeak(t *testing.T) {
	w := &World{T: t}
	rdb := redialingClient(w)
	defer rdb.Close()
	w.ErrorContains(findLeaks(), "tryDial")
}

func TestAnyOtherGoroutineIsALeak(t *testing.T) {
	w := &World{T: t}
	go func() { <-t.Context().Done() }()
	w.ErrorContains(findLeaks(), t.Name())
}
