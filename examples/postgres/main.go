// Command postgres changes rows under locks, so that a holder that was paused cannot lose an update.
// Each change has an id, so it is safe to repeat after any error, and a second run changes nothing.
// It creates the tables accounts, changes and documents, so give it a database of its own.
//
//	REDIS_URL=redis://localhost:6379 DATABASE_URL=postgres://localhost/example go run .
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

const allTables = accountsTable + ";" + changesTable + ";" + documentsTable

func main() {
	if err := run(context.Background(), os.Getenv("REDIS_URL"), os.Getenv("DATABASE_URL"), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, redisURL, databaseURL string, out io.Writer) error {
	options, err := redis.ParseURL(redisURL)
	if err != nil || databaseURL == "" {
		return errors.New("set REDIS_URL and DATABASE_URL")
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	locks := interlock.New(rdb)
	defer locks.Close()
	db, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, allTables); err != nil {
		return err
	}

	for _, id := range []string{"alice", "bob"} {
		if err := open(ctx, db, id); err != nil {
			return err
		}
	}
	// In a service, the id of a change comes from the request, so that a retry has the same one.
	if err := deposit(ctx, locks, db, "deposit 1", "alice", 100); err != nil {
		return err
	}
	if err := transfer(ctx, locks, db, "transfer 1", "alice", "bob", 30); err != nil {
		return err
	}
	if err := appendLine(ctx, locks, db, "entry 1", "journal", "alice paid bob 30"); err != nil {
		return err
	}
	var balances string
	if err := db.QueryRow(ctx, `SELECT string_agg(id || ' has ' || balance, ', ' ORDER BY id) FROM accounts`).Scan(&balances); err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, balances)
	return err
}

func deposit(ctx context.Context, locks *interlock.Client, db *pgxpool.Pool, changeID, id string, amount int64) error {
	return locks.Mutex(lockName(id)).WithLock(ctx, func(ctx context.Context) error {
		a, err := claim(ctx, db, id)
		if err != nil {
			return err
		}
		a.balance += amount
		return save(ctx, db, changeID, a)
	})
}

// transfer holds two locks. Each row is claimed with the fence of its own lock.
func transfer(ctx context.Context, locks *interlock.Client, db *pgxpool.Pool, changeID, fromID, toID string, amount int64) error {
	if fromID == toID {
		return errors.New("a transfer needs two accounts")
	}
	return interlock.All(locks.Mutex(lockName(fromID)), locks.Mutex(lockName(toID))).WithLock(ctx, func(ctx context.Context) error {
		from, err := claim(ctx, db, fromID)
		if err != nil {
			return err
		}
		to, err := claim(ctx, db, toID)
		if err != nil {
			return err
		}
		from.balance -= amount
		to.balance += amount
		return save(ctx, db, changeID, from, to)
	})
}

func appendLine(ctx context.Context, locks *interlock.Client, db *pgxpool.Pool, changeID, id, line string) error {
	return locks.Mutex(id).WithLock(ctx, func(ctx context.Context) error {
		d, err := claimDocument(ctx, db, id)
		if err != nil {
			return err
		}
		d.Text += line + "\n"
		return saveDocument(ctx, db, changeID, id, d)
	})
}
