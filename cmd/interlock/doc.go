// Command interlock is flock for a fleet: it runs a command under a distributed lock, and shows and controls locks.
// interlock --help has every flag and exit code, and docs/operating.md in the repository says how to use it.
//
// # Signals
//
// run passes SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGCONT on to the whole job. It passes SIGUSR1, SIGUSR2, SIGWINCH and
// SIGTSTP on to the command's process group. After one of the first four, or if the command's status is 129 to 159, the lock
// is kept until the whole job is gone. Processes that still run --kill-after after the command has ended get SIGKILL.
//
// The command can read from the terminal. Ctrl-Z suspends both it and the renewals, so the job is killed unless it is continued
// in time. A full-screen program that is stopped may leave the terminal in need of stty sane.
//
// The command's parent is a process called job-guard, which kills the job if interlock is killed. If the guard is killed,
// interlock kills the job. If both get SIGKILL, Linux kills only the command itself.
//
// # Runs that are recorded
//
// With --once, a success that could not be recorded exits with 76 or 69. --retry-after does not record a run that lost its
// lock, or that was stopped by a signal to interlock. --once cannot be combined with --read, --capacity or --min-hold.
//
// # Addresses
//
// The URL takes go-redis's options. The database is its path, or ?db=3. For Sentinel and Cluster, ?addr=host:port names further
// nodes. With Sentinel, a password in the URL's user part is the Sentinel's, and ?password= gives that of the servers.
// The command that is run inherits REDIS_URL and REDISCLI_AUTH.
//
// With TLS, every node must show the name of the first address, or that of --sni. ?skip_verify=true verifies nothing, or with --cacert only the authority.
//
// These options are refused as wrong usage:
//
//   - one that is unknown, malformed or given twice, and two different databases or primaries;
//   - a count above 100,000, a buffer above 64 MiB, or a duration above a year;
//   - a negative count or buffer, other than -1 for max_retries, max_redirects and pipeline_pool_size;
//   - replica_only, route_by_latency or route_randomly with Sentinel.
//
// # Listing
//
// ls and deadlocks exit with 69 where they might see only some of the locks: with --proxy, on a Cluster node's Unix socket, on a
// Cluster with unassigned slots, and on a server that does not say whether it is a Cluster. They cannot detect a proxy that claims
// to be a single server. For a Redis user without GET, ls may leave out a lock that has one exclusive holder and no waiters.
//
// LEFT includes the stop time, and a waiter's AGE includes the head start of its priority. With --proxy, both go by the local clock.
// Nested calls of run are separate clients, so deadlocks does not find their cycles.
package main
