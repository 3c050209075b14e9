//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/pausetest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var leases = flag.Int("leases", 200, "how many leases each run with paused processes loses")

func TestMain(m *testing.M) {
	pausetest.Main(map[string]pausetest.Worker{"claim": worker(addWithClaim), "compare": worker(addWithoutClaim)})
	m.Run()
}

func TestTheProgram(t *testing.T) {
	url, _ := startPostgres(t)
	var out strings.Builder
	check(t, run(t.Context(), "redis://"+redistest.Start(t).Addr, url, &out))
	if out.String() != "alice has 70, bob has 30\n" {
		t.Errorf("it printed %q", out.String())
	}
}

// twoHolders returns the contexts of two holders of the locks. The first does not know that it has lost them.
func twoHolders(w *locktest.World, names ...string) (stale, current context.Context) {
	lock := func(n *locktest.Node) context.Context {
		var lockers []interlock.Locker
		for _, name := range names {
			lockers = append(lockers, n.Mutex(name))
		}
		return w.Lock(interlock.All(lockers...)).Context()
	}
	stale = lock(w.Node(locktest.LongTTL))
	w.Server.Do("flushall")
	return stale, lock(w.Node(locktest.LongTTL))
}

func balanceOf(t *testing.T, db *pgxpool.Pool, id string) (balance int64) {
	check(t, db.QueryRow(t.Context(), `SELECT balance FROM accounts WHERE id = $1`, id).Scan(&balance))
	return balance
}

func TestAStaleHolderIsRefused(t *testing.T) {
	_, db := startPostgres(t)
	w := locktest.RealWorld(t)
	_, err := db.Exec(t.Context(), `INSERT INTO accounts VALUES ('fenced', 100, 1), ('null fence', 100, NULL), ('new', 0, NULL), ('from', 0, NULL), ('to', 0, NULL)`)
	w.OK(err)
	claimed := func(ctx context.Context, id string, amount int64) account {
		a, err := claim(ctx, db, id)
		w.OK(err)
		a.balance += amount
		return a
	}
	for id, want := range map[string]int64{"fenced": 101, "null fence": 101, "new": 1} {
		stale, current := twoHolders(w, lockName(id))
		first := claimed(stale, id, 10)
		second := claimed(current, id, 1)
		w.Is(save(stale, db, rand.Text(), first), errStale)
		_, err = claim(stale, db, id)
		w.Is(err, errStale)
		w.OK(save(current, db, rand.Text(), second))
		w.Assert(balanceOf(t, db, id) == want, "%s has %d", id, balanceOf(t, db, id))
	}

	// The next holder has claimed only the second of two rows.
	stale, current := twoHolders(w, lockName("from"), lockName("to"))
	from := claimed(stale, "from", -5)
	to := claimed(stale, "to", 5)
	claimed(current, "to", 0)
	w.Is(save(stale, db, rand.Text(), from, to), errStale)
	w.Assert(balanceOf(t, db, "from") == 0, "half of a transfer was written")

	_, err = db.Exec(t.Context(), `INSERT INTO documents VALUES ('short fence', '{"fence": "9", "text": "a"}'), ('no fence', '{"text": "a"}')`)
	w.OK(err)
	for id, want := range map[string]string{"short fence": "ab", "no fence": "ab", "missing": "b"} {
		stale, current := twoHolders(w, id)
		first, err := claimDocument(stale, db, id)
		w.OK(err)
		second, err := claimDocument(current, db, id)
		w.OK(err)
		w.Is(saveDocument(stale, db, rand.Text(), id, first), errStale)
		_, err = claimDocument(stale, db, id)
		w.Is(err, errStale)
		second.Text += "b"
		w.OK(saveDocument(current, db, rand.Text(), id, second))
		saved, err := claimDocument(current, db, id)
		w.OK(err)
		w.Assert(saved.Text == want, "%s has %+v", id, saved)
	}
}

func addWithClaim(ctx context.Context, db *pgxpool.Pool, changeID, id string) error {
	a, err := claim(ctx, db, id)
	if err != nil {
		return err
	}
	pausetest.Think()
	a.balance++
	return save(ctx, db, changeID, a)
}

// addWithoutClaim is the control. It compares fences only when it writes.
func addWithoutClaim(ctx context.Context, db *pgxpool.Pool, _, id string) error {
	var balance int64
	if err := db.QueryRow(ctx, `SELECT balance FROM accounts WHERE id = $1`, id).Scan(&balance); err != nil {
		return err
	}
	pausetest.Think()
	_, err := db.Exec(ctx, `UPDATE accounts SET balance = $3, fence = $2 WHERE id = $1 AND fence <= $2`, id, interlock.FromContext(ctx).Fence(), balance+1)
	return err
}

func worker(add func(context.Context, *pgxpool.Pool, string, string) error) pausetest.Worker {
	return func(config string) func(int) bool {
		addr, url, _ := strings.Cut(config, " ")
		locks := interlock.New(pausetest.Connect(addr), interlock.WithTTL(pausetest.TTL))
		options, err := pgxpool.ParseConfig(url)
		if err != nil {
			log.Fatal(err)
		}
		options.ConnConfig.DialFunc = pausetest.Dial
		db, err := pgxpool.NewWithConfig(context.Background(), options)
		if err != nil {
			log.Fatal(err)
		}
		return func(account int) bool {
			id := fmt.Sprint(account)
			changeID := rand.Text()
			return pausetest.Retry(func(ctx context.Context) error {
				return locks.Mutex(lockName(id)).WithLock(ctx, func(ctx context.Context) error {
					// The worker does not stop when its lease ends, so that the database has to refuse it.
					ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
					defer cancel()
					return add(ctx, db, changeID, id)
				})
			})
		}
	}
}

// A tally has the sum of the balances, and the numbers of accepted writes and of different changes.
type tally struct{ total, writes, changes int }

func runPaused(t *testing.T, kind string) tally {
	url, db := startPostgres(t)
	w := locktest.RealWorld(t)
	_, err := db.Exec(t.Context(), fmt.Sprintf(`
		ALTER TABLE accounts ADD writes bigint NOT NULL DEFAULT 0;
		INSERT INTO accounts (id, fence) SELECT generate_series(0, %d), 0;
		CREATE FUNCTION count_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.writes = old.writes + 1; RETURN new; END';
		CREATE TRIGGER count_writes BEFORE UPDATE OF balance ON accounts FOR EACH ROW EXECUTE FUNCTION count_write()`, pausetest.Accounts-1))
	w.OK(err)
	breaker := w.Node()
	lost := pausetest.Run(t, kind, w.Server.Addr+" "+url, *leases, func(account int) {
		_, err := breaker.BreakAll(t.Context(), lockName(fmt.Sprint(account)))
		w.OK(err)
	})
	var got tally
	w.OK(db.QueryRow(t.Context(), `SELECT sum(balance)::bigint, sum(writes)::bigint, (SELECT count(*) FROM changes) FROM accounts`).
		Scan(&got.total, &got.writes, &got.changes))
	t.Logf("%d leases were lost, %d writes were accepted, and the total is %d", lost, got.writes, got.total)
	w.Assert(got.writes > 0, "no write was accepted")
	return got
}

func TestPausedProcessesMakeEachChangeOnce(t *testing.T) {
	got := runPaused(t, "claim")
	if got.total != got.writes {
		t.Errorf("%d updates were lost", got.writes-got.total)
	}
	if got.writes != got.changes {
		t.Errorf("%d changes were made with %d writes", got.changes, got.writes)
	}
}

func TestWithoutTheClaimTheyLoseUpdates(t *testing.T) {
	for range 5 { // A short run may by chance lose none.
		if got := runPaused(t, "compare"); got.total < got.writes {
			return
		}
	}
	t.Error("no update was lost, so the faults prove nothing")
}
