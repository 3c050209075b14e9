package main

import (
	"log"
	"os"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// server returns the options for the server in REDIS_URL. Without one it starts miniredis, so that the tour needs nothing installed.
var server = sync.OnceValues(func() (options *redis.Options, description string) {
	url := os.Getenv("REDIS_URL")
	if url == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			log.Fatal(err)
		}
		embedded.ClockTTL(true)
		return &redis.Options{Addr: embedded.Addr()}, "embedded miniredis (set REDIS_URL to use a real server)"
	}
	if !strings.Contains(url, "://") {
		url = "redis://" + url
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		log.Fatal("REDIS_URL is not a valid redis://, rediss:// or unix:// URL") // err may quote the password.
	}
	return options, "Redis at " + options.Addr
})

func connect() *redis.Client {
	options, _ := server()
	own := *options // go-redis changes them.
	return redis.NewClient(&own)
}
