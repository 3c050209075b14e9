package hold_test

import (
	"strings"
	"testing"
	"time"
	"unsafe"
)

// afterSleep returns what time.Now returns when the machine has slept for d since now: only the wall clock has moved.
// No function of package time can make such a value, so this sets the monotonic reading, which is its second word.
func afterSleep(t *testing.T, now time.Time, d time.Duration) time.Time {
	later := now.Add(d)
	(*[2]int64)(unsafe.Pointer(&later))[1] -= int64(d)
	if later.Sub(now) != 0 || later.Round(0).Sub(now.Round(0)) != d {
		t.Fatal("time.Time has another layout than this test assumes")
	}
	return later
}

func TestSleepOfTheMachine(t *testing.T) {
	for _, test := range []struct {
		name  string
		sleep time.Duration
		// then is how long the process runs after waking.
		then time.Duration
		want string
	}{
		{name: "a lease that is over ends on waking", sleep: time.Hour, want: "a must stop: lease lost"},
		{name: "one that is not is renewed at once", sleep: 10 * time.Second, want: "send renew:t1"},
		{name: "and ends by the wall clock", sleep: 10 * time.Second, then: 5 * time.Second, want: "a must stop: lease lost"},
	} {
		t.Run(test.name, func(t *testing.T) {
			var out strings.Builder
			c := newClient(t, &out)
			c.setTime(time.Now())
			c.run(event{t, strings.Fields("lock a")})
			c.run(event{t, strings.Fields("reply acquire held")})
			if at, _ := c.table.NextTick(); at.Sub(c.now) >= time.Second {
				t.Errorf("a sleep could stay unnoticed for %v after waking", at.Sub(c.now))
			}

			c.setTime(afterSleep(t, c.now, test.sleep))
			c.settle()
			c.wait(test.then)
			if !strings.Contains(out.String(), test.want) {
				t.Fatalf("want %q in:\n%s", test.want, &out)
			}
		})
	}
}
