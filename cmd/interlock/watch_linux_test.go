package main_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A terminal is a pseudo-terminal with the binary in its foreground.
type terminal struct {
	*locktest.World
	keyboard *os.File
	cmd      *exec.Cmd
	out      output
}

func openTerminal(w *locktest.World, width, height uint16, args ...string) *terminal {
	w.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	w.OK(err)
	w.OK(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	w.OK(err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	w.OK(err)
	defer device.Close()

	t := &terminal{World: w, keyboard: keyboard, cmd: exec.CommandContext(w.Timeout(redistest.WaitLimit), binary, args...)}
	t.resize(width, height)
	t.cmd.Stdin, t.cmd.Stdout, t.cmd.Stderr = device, device, device
	t.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	w.OK(t.cmd.Start())
	go func() {
		defer keyboard.Close()
		_, _ = io.Copy(&t.out, keyboard) // It ends with an error when the process does.
	}()
	w.Cleanup(func() {
		_ = t.cmd.Process.Kill()
		_ = t.cmd.Wait()
	})
	return t
}

func (t *terminal) resize(width, height uint16) {
	t.OK(unix.IoctlSetWinsize(int(t.keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Col: width, Row: height}))
}

var frames = regexp.MustCompile(`(?s)\x1b\[H\x1b\[\?7l(.*?)\x1b\[J\x1b\[\?7h`)

// shows returns the latest frame once it matches.
func (t *terminal) shows(pattern string) (frame string) {
	t.Helper()
	t.Until("the screen shows "+pattern, func() bool {
		for _, match := range frames.FindAllStringSubmatch(t.out.String(), -1) {
			frame = strings.ReplaceAll(match[1], "\x1b[K\r", "")
		}
		return regexp.MustCompile(pattern).MatchString(frame)
	})
	return frame
}

func TestLiveView(t *testing.T) {
	w, s := world(t)
	n, proxy := owner(w, "web"), w.Server.Proxy()
	for i := range 30 {
		w.Lock(n.Mutex(fmt.Sprint("job", i)))
	}
	screen := openTerminal(w, 150, 10, "ls", "--watch", "--redis", proxy.Addr)
	screen.shows(`^\S+  locks: 30, with waiters: 0 .*\n\nNAME.*\n(job.*\n){5}and 25 more\n$`)

	w.Lock(n.Mutex("z" + controlText))
	n.Enqueue(n.Queue("z" + controlText))
	s.checkPrintable(screen.shows(`locks: 31, with waiters: 1 .*\n\nNAME.*\nz`))

	screen.resize(80, 40)
	for line := range strings.Lines(screen.shows(`AGE +STATUS +CAPACITY\nz.*….*\n(job.*\n){30}$`)) {
		w.Assert(utf8.RuneCountInString(line) <= 80, "too wide: %s", line)
	}
	screen.resize(1, 2)
	screen.shows(`^\n$`)
	screen.resize(0, 0) // Some terminals do not know.
	screen.shows(`\nand 12 more\n$`)

	proxy.Stall(true)
	screen.shows(`locks: 31.*\nOUT OF DATE: waiting.*\nNAME.*\nz`)
	proxy.Refuse(true)
	proxy.Stall(false)
	screen.shows(`locks: 31.*\nOUT OF DATE: list.*\nNAME.*\nz`)
	proxy.Refuse(false)
	screen.shows(`locks: 31.*\n\nNAME`)

	_, err := screen.keyboard.WriteString("\x03")
	w.OK(err)
	w.ErrorContains(screen.cmd.Wait(), "interrupt")
}

func TestATerminalIsToldWhoHoldsTheLock(t *testing.T) {
	w, s := world(t)
	lease := w.Lock(owner(w, "alice").Mutex("job"))
	term := openTerminal(w, 80, 24, "--redis", s.address, "run", "job", "--", "echo", "ran")
	w.Until("it says that it waits", func() bool { return strings.Contains(term.out.String(), "waiting") })
	w.Unlock(lease)
	w.Until("the command has run", func() bool { return strings.Contains(term.out.String(), "ran") })
	s.matches(term.out.String(), `^interlock: waiting for "job": held by "alice".*\r\nran`)
}
