package redistest

import (
	"context"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// clockSource replaces gettimeofday, from which Redis takes the time. It subtracts the microseconds in a file.
const clockSource = `
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static volatile int64_t *behind;

__attribute__((constructor)) static void map_file(void) {
	behind = mmap(0, sizeof *behind, PROT_READ, MAP_SHARED, open(getenv("CLOCK_FILE"), O_RDONLY), 0);
}

int gettimeofday(struct timeval *restrict tv, void *restrict zone) {
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	int64_t micros = now.tv_sec * 1000000LL + now.tv_nsec / 1000 - (behind ? *behind : 0);
	tv->tv_sec = micros / 1000000;
	tv->tv_usec = micros % 1000000;
	return 0;
}
`

// StartWithClock starts a server, and returns a function that sets its clock to some time behind the true time.
// It needs a C compiler, and a system with LD_PRELOAD.
func StartWithClock(t T) (s *Server, setBehind func(time.Duration)) {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	dir, server := t.TempDir(), Binary(t)
	if _, err := os.Stat("/proc/self/maps"); err != nil {
		t.Skipf("only Linux has LD_PRELOAD: %v", err)
	}
	source, library := filepath.Join(dir, "clock.c"), filepath.Join(dir, "clock.so")
	check(os.WriteFile(source, []byte(clockSource), 0o600))
	if out, err := exec.Command(find(t, "cc", false), "-shared", "-fPIC", "-o", library, source).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	file, err := os.Create(filepath.Join(dir, "behind"))
	check(err)
	t.Cleanup(func() { _ = file.Close() })
	write := func(d time.Duration) {
		_, err := file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(d.Microseconds())), 0)
		check(err)
	}
	write(0)
	s = launch(t, []string{"env", "LD_PRELOAD=" + library, "CLOCK_FILE=" + file.Name(), server}, "")
	return s, func(d time.Duration) {
		write(d)
		// A server may cache the time, so the step is not always there for its next command.
		for limit := time.Now().Add(WaitLimit); ; {
			before := time.Now()
			now, err := s.Admin.Time(context.Background()).Result()
			check(err)
			if shown := now.Add(d); shown.After(before.Add(-time.Millisecond)) && shown.Before(time.Now().Add(time.Millisecond)) {
				return
			} else if before.After(limit) {
				t.Fatalf("the server's clock is %v behind, and not %v", before.Sub(now), d)
			}
		}
	}
}
