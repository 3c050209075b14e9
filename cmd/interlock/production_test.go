//go:build unix

package main_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestCheck(t *testing.T) {
	w, s := world(t)
	s.matches(s.run("check"), `^LEVEL +TOPIC +SERVER +FINDING\nWARN +persistence +127\S+ +.*appendonly yes.*\n(INFO .*\n){8}$`)
	w.Server.Do("config", "set", "maxmemory", "100mb")
	w.Server.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	w.Server.Do("acl", "setuser", "default", "-time")
	s.matches(s.start("check").exits(1).out.String(), `\nERROR +commands .*\+time.*\nERROR +eviction .*Set it to noeviction`)
	var findings []interlock.Finding
	w.OK(json.Unmarshal([]byte(s.start("check", "--json").exits(1).out.String()), &findings))
	w.Assert(findings[1].Level == slog.LevelError && findings[1].Topic == "eviction" && findings[1].Server == w.Server.Addr, "got %+v", findings)
	s.start("run", "job", "--", "true").exits(69).printsError("TIME")
	w.Server.Kill()
	s.start("check").exits(69).printsError(w.Server.Addr)
}

func TestCheckOfAClusterIsShort(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.StartCluster(t, false).Addrs()[0]}
	s.matches(s.run("check"), `\nINFO +eviction +\S+ and 2 more +maxmemory-policy is noeviction.\n`)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	_, addr, file := redistest.StartTLS(t)
	s := shell{t, "rediss://" + addr}
	s.run("run", "--cacert", file, "--cert", file, "--key", file, "job", "--", "true")
	s.run("--redis", addr, "--cacert", file, "--cert", file, "--sni", "redis.test", "ls")
	s.start("ls", "--cacert", file).exits(69)
	s.start("run", "--wait", "1h", "--cert", file, "job", "--", "true").exits(69).printsError("unknown authority")
	s.start("ls", "--cacert", file, "--cert", file, "--sni", "other.test").exits(69).printsError("other.test")
	s.start("ls", "--cacert", os.DevNull).exits(64).printsError("no certificate")
	s.start("ls", "--cert", file+".missing").exits(64).printsError(".missing")
	s.start("ls", "--key", file).exits(64).printsError("needs --cert")
}

func TestPasswordFromTheEnvironment(t *testing.T) {
	s := shell{t, redistest.Start(t, "--requirepass", "hunter2").Addr}
	t.Setenv("REDISCLI_AUTH", "hunter2")
	s.run("run", "job", "--", "true")
	t.Setenv("REDISCLI_AUTH", "hunter3")
	s.start("run", "--wait", "1h", "job", "--", "true").exits(69).printsError("WRONGPASS")
	s.run("ls", "--redis", ":hunter2@"+s.address)
}

func TestAnExplicitWaitOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	s := shell{t, w.Server.Addr}
	w.Server.Kill()
	patient := s.start("run", "--wait", "10m", "job", "--", "echo", "ran")
	s.start("run", "job", "--", "true").exits(69)
	start := time.Now()
	s.start("run", "--wait", "3s", "job", "--", "true").exits(69).printsError("refused")
	w.Took(start, 3*time.Second, time.Minute)
	w.Server.Restart()
	patient.prints("ran").exits(0)

	if w.Server.IsRedis6() {
		return
	}
	// Here Redis answers when the command connects, and refuses the lock.
	w.Server.Do("config", "set", "min-replicas-to-write", 1)
	patient = s.start("run", "--wait", "10m", "--once", "1h", "job", "--", "echo", "ran")
	s.start("run", "--wait", "2s", "job", "--", "true").exits(69).printsError("NOREPLICAS")
	w.Server.Do("config", "set", "min-replicas-to-write", 0)
	patient.prints("ran").exits(0)
}

func TestClosedStandardError(t *testing.T) {
	w, s := world(t)
	reader, writer, err := os.Pipe()
	w.OK(err)
	w.OK(reader.Close())
	defer writer.Close()
	p := &process{shell: s, limit: w.Timeout(redistest.WaitLimit)}
	p.cmd = exec.CommandContext(p.limit, binary, "--redis", s.address, "run", "job", "--",
		"sh", "-c", "exec 2>/dev/null; trap 'echo cleaned up; exit' TERM; echo in; while :; do sleep 0.01; done")
	p.cmd.Stdout, p.cmd.Stderr = &p.out, writer
	w.OK(p.cmd.Start())
	p.prints("in")
	s.run("break", "job", "--all")
	s.matches(p.exits(76).out.String(), "cleaned up")
}

func TestScriptWithoutAnInterpreterLine(t *testing.T) {
	w, s := world(t)
	script := filepath.Join(t.TempDir(), "script")
	// A child of another test could inherit a file that this process writes, and then it could not be executed.
	w.OK(exec.Command("sh", "-c", `echo 'echo "got $1"; exit 3' >"$0"; chmod +x "$0"`, script).Run())
	s.matches(s.start("run", "job", "--", script, "a b").exits(3).out.String(), "^got a b\n$")
}

// manualLine returns what a pattern captures from a page of the manual, with this test's paths and server.
func manualLine(w *locktest.World, s shell, file, pattern string) string {
	page, err := os.ReadFile("../../docs/" + file)
	w.OK(err)
	return strings.NewReplacer("/usr/local/bin/interlock", binary, "/usr/local/bin/", "echo ", "redis://redis.internal", s.address).
		Replace(strings.Join(regexp.MustCompile(pattern).FindStringSubmatch(string(page))[1:], " "))
}

func TestTheManualsCrontabAndUnit(t *testing.T) {
	w, s := world(t)
	run := func(line string) string {
		out, err := exec.CommandContext(t.Context(), "sh", "-c", line).CombinedOutput()
		w.Assert(err == nil, "%s: %v\n%s", line, err, out)
		return string(out)
	}
	line := manualLine(w, s, "guide.md", "crontab\n(?:\\S+ ){5}(.*)")
	w.Assert(strings.Count(line, "%") == strings.Count(line, `\%`), "cron would end the command at a bare %%")
	line = strings.ReplaceAll(line, `\%`, "%")
	s.matches(run(line+"; "+line), `^report\n(interlock: skipped: "report:\d{4}-\d\d-\d\d" has already run|report)\n$`) // Midnight may come in between.
	s.matches(run(manualLine(w, s, "operating.md", `\nEnvironment=(.*)\nExecStart=(.*)`)), "^importer\n$")
}
