package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/interlock/interlock"
)

const documentsTable = `CREATE TABLE IF NOT EXISTS documents (id text PRIMARY KEY, body jsonb NOT NULL)`

// A document has its fence inside its JSON. The fence is a string there, because
// some JSON libraries round a number of 16 digits. SQL must compare it as a number.
type document struct {
	Fence int64  `json:"fence,string"`
	Text  string `json:"text"`
}

// claimDocument is claim for a document. The name of its lock is its id. It also creates a
// missing document, which works only because the INSERT has a value for every column.
func claimDocument(ctx context.Context, db *pgxpool.Pool, id string) (d document, err error) {
	fence, err := interlock.Fence(ctx, id)
	if err != nil {
		return d, err
	}
	err = db.QueryRow(ctx, `
		INSERT INTO documents VALUES ($1, jsonb_build_object('fence', $2::bigint::text))
		ON CONFLICT (id) DO UPDATE SET body = documents.body || excluded.body
		WHERE coalesce((documents.body->>'fence')::bigint, 0) <= $2
		RETURNING body`, id, fence).Scan(&d)
	if errors.Is(err, pgx.ErrNoRows) {
		return d, errStale
	}
	return d, err
}

func saveDocument(ctx context.Context, db *pgxpool.Pool, changeID, id string, d document) error {
	return changeOnce(ctx, db, changeID, func(tx pgx.Tx) error {
		result, err := tx.Exec(ctx, `UPDATE documents SET body = $3 WHERE id = $1 AND (body->>'fence')::bigint = $2`, id, d.Fence, d)
		if err == nil && result.RowsAffected() == 0 {
			return errStale
		}
		return err
	})
}
