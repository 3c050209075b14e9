package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/interlock/interlock"
)

// The fence may be NULL, as it is in a column that was added to an existing table.
const accountsTable = `CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, fence bigint)`

// errStale means that a later holder of the lock has claimed the row, and that nothing was written.
var errStale = errors.New("a later holder has claimed the row")

func lockName(id string) string { return "account:" + id }

// An account is a row that one holder of its lock has claimed.
type account struct {
	id             string
	balance, fence int64
}

// claim reads a row, and in the same statement stores the holder's fence in it. From then on, no
// earlier holder can write the row. A row that does not exist yet is created, so that it has the claim too.
func claim(ctx context.Context, db *pgxpool.Pool, id string) (a account, err error) {
	a.id = id
	if a.fence, err = interlock.Fence(ctx, lockName(id)); err != nil {
		return a, err
	}
	err = db.QueryRow(ctx, `
		INSERT INTO accounts (id, fence) VALUES ($1, $2)
		ON CONFLICT (id) DO UPDATE SET fence = $2 WHERE coalesce(accounts.fence, 0) <= $2
		RETURNING balance`, a.id, a.fence).Scan(&a.balance)
	if errors.Is(err, pgx.ErrNoRows) {
		return a, errStale
	}
	return a, err
}

// save writes all of the rows if each still has its claim, and otherwise none.
func save(ctx context.Context, db *pgxpool.Pool, accounts ...account) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// A process that is paused inside the transaction keeps its rows locked, and the next claim waits for them.
		if _, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '5s'`); err != nil {
			return err
		}
		for _, a := range accounts {
			result, err := tx.Exec(ctx, `UPDATE accounts SET balance = $3 WHERE id = $1 AND fence = $2`, a.id, a.fence, a.balance)
			if err != nil {
				return err
			} else if result.RowsAffected() == 0 {
				return errStale
			}
		}
		return nil
	})
}
