//go:build unix

package main_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestDeployments(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	guarded := redistest.Start(t, "--unixsocket", socket, "--requirepass", "hunter2")
	shell{t, "redis://:hunter3@" + guarded.Addr}.start("ls").exits(69).printsError("WRONGPASS")
	sentinel, cluster := redistest.StartSentinel(t), redistest.StartCluster(t, false)
	for address, flags := range map[string][]string{
		"unix://:hunter2@" + socket: nil,
		sentinel.Sentinel.Addr:      {"--sentinel", sentinel.Name},
		cluster.Primaries[0].Addr:   nil,
		cluster.Primaries[1].Addr:   {"--cluster", "--prefix", "other:"},
	} {
		s := shell{t, address}
		for _, name := range []string{"a", "b", "c", "d"} {
			s.holding(append(flags, name)...)
		}
		s.matches(s.run(append(flags, "ls")...), `\na .*\nb .*\nc .*\nd .*\n$`)
	}
}

// holdMany takes the locks job0 to job15 until the test ends. They fall on every node of a Cluster.
func holdMany(t *testing.T, rdb redis.UniversalClient) {
	t.Helper()
	locks := interlock.New(rdb)
	t.Cleanup(func() {
		_ = locks.Close()
		_ = rdb.Close()
	})
	for i := range many {
		if _, err := locks.Mutex(fmt.Sprint("job", i)).Lock(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

const many = 16

func (s shell) lists(n int, flags ...string) {
	s.Helper()
	s.matches(s.run(append(flags, "ls")...), fmt.Sprintf(`^NAME.*\n(job.*\n){%d}$`, n))
}

func (s shell) findsBusy(name string, flags ...string) {
	s.Helper()
	s.start(append(flags, "run", "--wait", "0", name, "--", "true")...).exits(75).printsError("locked")
}

// missing skips the test because a server is not installed. In CI, which requires every server, it fails the test.
func missing(t *testing.T, what string) {
	t.Helper()
	if os.Getenv("INTERLOCK_REQUIRE_REDIS") != "" {
		t.Fatal("the test requires ", what)
	}
	t.Skip("the test needs ", what)
}

func TestClusterIsListedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/deployment.md")
	if err != nil {
		t.Fatal(err)
	}
	var rule []any
	for word := range strings.FieldsSeq(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(page))) {
		rule = append(rule, word)
	}
	cluster := redistest.StartCluster(t, false)
	if cluster.Primaries[0].IsRedis6() {
		rule = slices.DeleteFunc(rule, func(word any) bool { return word == "+spublish" || word == "+ssubscribe" || word == "+sunsubscribe" })
	}
	onEveryNode := func(command ...any) {
		for _, node := range cluster.Nodes() {
			node.Do(command...)
		}
	}
	onEveryNode(rule...)
	holdMany(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}))

	s := shell{t, "redis://locks:password@" + cluster.Primaries[0].Addr}
	s.lists(many)
	for i := range many {
		s.findsBusy(fmt.Sprint("job", i))
	}
	s.lists(many, "--redis", s.address+"?addr="+cluster.Primaries[1].Addr)

	// This Cluster has only database 0.
	s.lists(many, "--redis", s.address+"/0?db=0")
	for _, args := range []string{"/3 run", "/3 --cluster run", "?db=3 --cluster run"} {
		s.start(strings.Fields("--redis " + s.address + args + " free -- true")...).exits(69).printsError("ERR")
	}

	onEveryNode("acl", "setuser", "locks", "-cluster")
	s.start("ls").exits(69).printsError("NOPERM")
}

func TestServerThatMayHaveOnlySomeKeysIsNotListed(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	node := redistest.Start(t, "--cluster-enabled", "yes", "--unixsocket", socket, "--rename-command", "hello", "")
	node.Do("cluster", "addslots", 0)
	shell{t, node.Addr}.start("ls").exits(69).printsError("1 of 16384 slots")
	shell{t, "unix://" + socket}.start("ls").exits(69).printsError("one node of a Cluster")

	shell{t, redistest.Start(t, "--rename-command", "hello", "").Addr}.lists(0)
	silent := shell{t, redistest.Start(t, "--rename-command", "hello", "", "--rename-command", "cluster", "").Addr}
	silent.start("ls").exits(69).printsError("does not say")
	silent.run("run", "job", "--", "true")
}

func TestDatabaseOfACluster(t *testing.T) {
	valkey := os.Getenv("VALKEY_SERVER")
	if valkey == "" {
		missing(t, "Valkey 9 in VALKEY_SERVER")
	}
	t.Setenv("REDIS_SERVER", valkey)
	var nodes [2]*redistest.Server
	for i := range nodes {
		nodes[i] = redistest.Start(t, "--cluster-enabled", "yes", "--cluster-databases", "4")
		nodes[i].Do("cluster", "addslotsrange", i*8192, i*8192+8191)
	}
	nodes[0].Do("cluster", "meet", "127.0.0.1", nodes[1].Port)
	for _, node := range nodes {
		redistest.Until(t, "the cluster is up", func() bool { return node.ReplyContains("cluster_state:ok", "cluster", "info") })
	}
	holdMany(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{nodes[0].Addr},
		NewClient: func(options *redis.Options) *redis.Client {
			options.DB = 3
			return redis.NewClient(options)
		},
	}))

	s := shell{t, "redis://" + nodes[0].Addr}
	for _, database := range []string{"/3", "?db=3"} {
		for i := range many {
			s.findsBusy(fmt.Sprint("job", i), "--redis", s.address+database)
		}
		s.lists(many, "--redis", s.address+database)
		s.lists(many, "--redis", s.address+database, "--cluster")
	}
	s.lists(0)
	s.start("--redis", s.address+"/4", "--cluster", "run", "job", "--", "true").exits(69).printsError("out of range")
}

func TestDatabaseOfOneServer(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	server, sentinel := redistest.Start(t, "--unixsocket", socket), redistest.StartSentinel(t)
	holdMany(t, redis.NewClient(&redis.Options{Addr: server.Addr, DB: 3}))
	holdMany(t, redis.NewClient(&redis.Options{Addr: sentinel.Primary.Addr, DB: 3}))
	for _, address := range []string{
		server.Addr + "/3",
		server.Addr + "?db=3&protocol=2&pool_size=4&max_retries=-1&read_timeout=-1&dial_timeout=1m&client_name=99999999999",
		"unix://" + socket + "?db=3",
		sentinel.Sentinel.Addr + "/3?master_name=" + sentinel.Name,
		sentinel.Sentinel.Addr + "?db=3&replica_only=false&master_name=" + sentinel.Name,
	} {
		shell{t, address}.findsBusy("job0")
	}
	shell{t, sentinel.Sentinel.Addr}.start("ls").exits(69).printsError("--sentinel")
}

func TestAddressIsObeyedOrRefused(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	s := shell{t, "redis://" + redistest.Start(t, "--unixsocket", socket).Addr}
	refused := func(t *testing.T, args, says string) {
		t.Helper()
		shell{T: t}.start(strings.Fields("ls --redis " + args)...).exits(64).printsError(says)
	}
	for _, option := range []string{
		"pool_size=2147483648", "pool_size=2147483647", "pipeline_pool_size=2147483648", "pipeline_min_idle_conns=2147483648",
		"min_idle_conns=2147483648", "max_idle_conns=-2147483649", "max_active_conns=2147483648", "max_active_conns=-1",
		"max_concurrent_dials=-1", "max_retries=9223372036854775807", "dialer_retries=-2", "protocol=4", "protocol=1",
		"read_buffer_size=9223372036854775807", "write_buffer_size=9223372036854775807",
		"pipeline_read_buffer_size=9223372036854775807", "pipeline_write_buffer_size=-1",
		"conn_max_lifetime=2000000h&conn_max_lifetime_jitter=2000000h", "conn_max_lifetime=9000000000&conn_max_lifetime_jitter=9000000000",
		"db=", "db=-1", "db=1&db=2",
	} {
		t.Run(option, func(t *testing.T) {
			name, _, _ := strings.Cut(option, "=")
			for _, form := range []string{s.address + "?%s", s.address + "?%s --cluster", s.address + "?%s --sentinel locks", "unix://" + socket + "?%s"} {
				refused(t, fmt.Sprintf(form, option), name)
			}
		})
	}
	for args, says := range map[string]string{
		"/1?db=2":                                "two databases",
		"/x --cluster":                           "database",
		"/1/2 --cluster":                         "database",
		"?db=3;protocol=2":                       "percent-encode",
		"?db=%3":                                 "percent-encode",
		"?password=hunter;2 --sentinel locks":    "percent-encode",
		"?route_randomly=true --sentinel locks":  "route_randomly",
		"?route_by_latency=1 --sentinel locks":   "route_by_latency",
		"?replica_only=true --sentinel locks":    "replica_only",
		"?master_name=other --sentinel locks":    "two primaries",
		"?master_name=":                          "master_name",
		"?max_redirects=9999999999999 --cluster": "max_redirects",
		" --proxy --cluster":                     "exclude",
		" --proxy --sentinel locks":              "exclude",
	} {
		t.Run(args, func(t *testing.T) { refused(t, s.address+args, says) })
	}
	refused(t, "unix://dropped"+socket, "unix:///")
	refused(t, "127.0.0.1:65536", "port")
}

// startTwemproxy returns the address of a proxy in front of the shards.
func startTwemproxy(t *testing.T, shards ...*redistest.Server) string {
	t.Helper()
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/nutcracker"); err != nil {
			missing(t, "nutcracker")
		}
	}
	dir := t.TempDir()
	socket, file := filepath.Join(dir, "s"), filepath.Join(dir, "proxy.yml")
	config := "locks:\n  listen: " + socket + "\n  redis: true\n  hash: murmur\n  distribution: modula\n  servers:\n"
	for _, shard := range shards {
		config += "    - " + shard.Addr + ":1\n"
	}
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	// It ends if another process takes its port for statistics first, and is then started again.
	exited := make(chan struct{}, 1)
	exited <- struct{}{}
	redistest.Until(t, "twemproxy listens", func() bool {
		select {
		case <-exited:
			cmd := exec.Command(program, "-c", file, "-a", "127.0.0.1", "-s", redistest.FreePort(t))
			redistest.DieWithParent(cmd)
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = cmd.Process.Kill() })
			go func() {
				_ = cmd.Wait() // Whatever the error, the process is started again.
				exited <- struct{}{}
			}()
		default:
		}
		conn, err := net.Dial("unix", socket)
		return err == nil && conn.Close() == nil
	})
	return "unix://" + socket
}

func TestThroughTwemproxy(t *testing.T) {
	t.Parallel()
	shards := []*redistest.Server{redistest.Start(t), redistest.Start(t)}
	s := shell{t, startTwemproxy(t, shards...)}
	s.start("run", "job", "--", "true").exits(69).printsError("--proxy")
	s.start("--proxy", "ls").exits(69).printsError("proxy")
	s.start("--proxy", "deadlocks").exits(69).printsError("proxy")
	s.start("--proxy", "--redis", s.address+"?db=3", "run", "job", "--", "true").exits(69).printsError("cannot use Redis")

	var holder *process
	var name string
	for i := 0; shards[0].Do("dbsize") == "0" || shards[1].Do("dbsize") == "0"; i++ {
		name = fmt.Sprint("job", i)
		holder = s.holding("--proxy", name)
		s.findsBusy(name, "--proxy")
	}
	waiter := s.start("--proxy", "run", name, "--", "echo", "ran")
	redistest.Until(t, "it waits", func() bool { return strings.Contains(s.run("--proxy", "inspect", name), "waiter 1") })
	_ = holder.stdin.Close()
	holder.exits(0)
	waiter.exits(0).prints("ran")
	s.matches(s.run("--proxy", "break", "job0", "--all"), `\nbroken `)
}
