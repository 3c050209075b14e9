// Package example gives the example programs a Redis, so that they run with nothing installed.
package example

import (
	"log"
	"os"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/memredis"
)

var embedded = sync.OnceValue(memredis.New)

// Redis returns a new client of the server in REDIS_URL, or of an embedded miniredis.
// In your own program, call redis.NewClient.
func Redis() *redis.Client { return redis.NewClient(options()) }

// Where describes the server that [Redis] connects to.
func Where() string {
	if os.Getenv("REDIS_URL") == "" {
		return "embedded miniredis (set REDIS_URL to use a real server)"
	}
	return "Redis at " + options().Addr
}

func options() *redis.Options {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		return memredis.Options(embedded().Connect)
	}
	if !strings.Contains(url, "://") {
		url = "redis://" + url
	}
	parsed, err := redis.ParseURL(url)
	if err != nil {
		log.Fatal("REDIS_URL is not a valid redis://, rediss:// or unix:// URL") // err may quote the password.
	}
	return parsed
}
