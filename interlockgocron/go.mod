module github.com/interlock/interlock/interlockgocron

go 1.25.0

require (
	github.com/go-co-op/gocron/v2 v2.23.2
	github.com/redis/go-redis/v9 v9.22.0
	github.com/interlock/interlock v0.0.0-20261231101940-f44632b2bfcb
)

require (
	github.com/alicebob/miniredis/v2 v2.40.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/jonboulle/clockwork v0.5.0 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	golang.org/x/sys v0.30.0 // indirect
)

replace github.com/interlock/interlock => ../
