// Command tenants limits how many requests of each tenant are served at once, across all instances.
// A request beyond the limit gets the status 429. The program then sends itself a few requests.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

const perTenant = 2

func limit(locks *interlock.Client, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant := r.Header.Get("X-Tenant") // In a real service, this comes from authentication.
		permits := locks.Semaphore("example:tenant:"+tenant, perTenant, interlock.WithMaxWait(0))
		err := permits.WithLock(r.Context(), func(ctx context.Context) error {
			next.ServeHTTP(w, r.WithContext(ctx))
			return nil
		})
		switch {
		case !interlock.NeverRan(err): // The handler has answered.
		case errors.Is(err, interlock.ErrLocked):
			w.Header().Set("Retry-After", "1")
			http.Error(w, "too many requests at once", http.StatusTooManyRequests)
		default: // Redis is down, which is not the tenant's fault.
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		}
	})
}

func main() {
	locks := interlock.New(connect())
	defer locks.Close()

	// Each request starts the next while it is still being served.
	tenants := []string{"acme", "acme", "globex", "acme"}
	var server http.Handler
	sendNext := func() {
		tenant := tenants[0]
		tenants = tenants[1:]
		request := httptest.NewRequest(http.MethodGet, "/", nil)
		response := httptest.NewRecorder()
		request.Header.Set("X-Tenant", tenant)
		server.ServeHTTP(response, request)
		fmt.Println(tenant, response.Code)
	}
	server = limit(locks, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if len(tenants) > 0 {
			sendNext()
		}
	}))
	sendNext()
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
