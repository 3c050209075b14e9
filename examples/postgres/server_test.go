//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// startPostgres starts a server on loopback, and returns its URL and a pool. The tables exist.
func startPostgres(t *testing.T) (string, *pgxpool.Pool) {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // Debian does not put it on PATH.
	if onPath, err := exec.LookPath("initdb"); err == nil {
		found = append(found, onPath)
	}
	if len(found) == 0 && os.Getenv("INTERLOCK_REQUIRE_REDIS") == "" {
		t.Skip("PostgreSQL is not installed")
	} else if len(found) == 0 {
		t.Fatal("PostgreSQL is required")
	}
	dir, err := os.MkdirTemp("", "postgres") // The test's own directory is closed to other users.
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	command := func(program string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(found[len(found)-1]), program), args...)
		cmd.Dir = dir
		cmd.SysProcAttr = &syscall.SysProcAttr{}
		redistest.DieWithParent(cmd)
		if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
			const nobody = 65534
			check(t, os.Chown(dir, nobody, nobody))
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		return cmd
	}
	if out, err := command("initdb", "--no-sync", "--auth=trust", "--username=test", "data").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	port := redistest.FreePort(t)
	server := command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F")
	check(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGQUIT) // This also ends its children.
		_ = server.Wait()
	})

	url := "postgres://test@127.0.0.1:" + port + "/postgres?sslmode=disable&pool_max_conns=8"
	db, err := pgxpool.New(context.Background(), url)
	check(t, err)
	t.Cleanup(db.Close)
	redistest.Until(t, "PostgreSQL answers", func() bool { return db.Ping(t.Context()) == nil })
	_, err = db.Exec(t.Context(), allTables)
	check(t, err)
	return url, db
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
