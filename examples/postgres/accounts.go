package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/interlock/interlock"
)

// These are the statements of docs/data.md.
const (
	// The fence may be NULL, as it is in a column that was added to an existing table.
	accountsTable = `CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, fence bigint)`
	changesTable  = `CREATE TABLE IF NOT EXISTS changes (id text PRIMARY KEY)`

	claimAccount = `UPDATE accounts SET fence = $2 WHERE id = $1 AND coalesce(fence, 0) <= $2 RETURNING balance`
	recordChange = `INSERT INTO changes (id) VALUES ($1) ON CONFLICT DO NOTHING`
	writeAccount = `UPDATE accounts SET balance = $3 WHERE id = $1 AND fence = $2`
)

// errStale means that nothing was written.
var errStale = errors.New("a later holder has claimed the row, or it does not exist")

func lockName(id string) string { return "account:" + id }

// An account is a row that one holder of its lock has claimed.
type account struct {
	id             string
	balance, fence int64
}

// open creates an account unless it exists. It needs no lock, because it never changes a row.
func open(ctx context.Context, db *pgxpool.Pool, id string) error {
	_, err := db.Exec(ctx, `INSERT INTO accounts (id) VALUES ($1) ON CONFLICT DO NOTHING`, id)
	return err
}

// claim reads a row, and in the same statement stores the holder's fence in it. From then on, no earlier holder can write the row.
func claim(ctx context.Context, db *pgxpool.Pool, id string) (account, error) {
	fence, err := interlock.Fence(ctx, lockName(id))
	if err != nil {
		return account{}, err
	}
	a := account{id: id, fence: fence}
	err = db.QueryRow(ctx, claimAccount, id, fence).Scan(&a.balance)
	if errors.Is(err, pgx.ErrNoRows) {
		return account{}, errStale
	}
	return a, err
}

// save writes all of the rows if each still has its claim, and otherwise none.
func save(ctx context.Context, db *pgxpool.Pool, changeID string, accounts ...account) error {
	return changeOnce(ctx, db, changeID, func(tx pgx.Tx) error {
		for _, a := range accounts {
			result, err := tx.Exec(ctx, writeAccount, a.id, a.fence, a.balance)
			if err != nil {
				return err
			}
			if result.RowsAffected() == 0 {
				return errStale
			}
		}
		return nil
	})
}

// changeOnce calls write in a transaction, unless a change with that id has been committed.
//
// An error does not prove that nothing was committed: the answer may be lost, or the lease may end just
// after the commit. The id is committed together with the change, so a retry finds out which it was.
func changeOnce(ctx context.Context, db *pgxpool.Pool, changeID string, write func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		// A process that is paused inside the transaction keeps its rows locked, and the next claim waits for them.
		if _, err := tx.Exec(ctx, `SET LOCAL idle_in_transaction_session_timeout = '5s'`); err != nil {
			return err
		}
		result, err := tx.Exec(ctx, recordChange, changeID)
		if err != nil {
			return err
		}
		if result.RowsAffected() == 0 {
			return nil // An earlier try has succeeded.
		}
		return write(tx)
	})
}
