// Command tour shows each kind of lock at work among several clients, and draws
// what happened. It exits with 1 if a rule was broken.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

var scenes = []struct {
	title string
	play  func(*stage) (conclusion string)
}{
	{"Mutex: two buyers, one copy in stock", twoBuyers},
	{"Queue: served in order of arrival", inOrder},
	{"Semaphore: five permits, ten workers, and one dies", permits},
	{"RWMutex: readers and a writer", readersAndWriter},
	{"Extend: a long job outlasts its 1 s lease", longJob},
	{"Loss: a holder is cut off from Redis", cutOff},
	{"Guarded write: a paused holder wakes up too late", pausedWriter},
	{"Once: four instances migrate, and the first dies", once},
	{"Election: three candidates and a follower", election},
	{"Any: five jobs share two GPUs", gpuPool},
	{"Partitions: six shards, while workers join and leave", partitions},
}

func main() {
	logging.Disable()
	_, where := server()
	fmt.Println("interlock tour, on", where)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	err := connect().Ping(ctx).Err()
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cannot reach it:", err)
		os.Exit(1)
	}
	fmt.Println("Each line is a client:  . waiting   # holding   x died, was paused or was cut off")

	broken := 0
	for _, scene := range scenes {
		s := newStage()
		conclusion := scene.play(s)
		fmt.Printf("\n%s\n%s", scene.title, s.timeline())
		if len(s.violations) == 0 {
			fmt.Println("  ok:", conclusion)
		}
		for _, violation := range s.violations {
			fmt.Println("  BROKEN:", violation)
			broken++
		}
	}
	if broken > 0 {
		os.Exit(1)
	}
	fmt.Println("\nEvery rule held.")
}
