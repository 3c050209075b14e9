package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
)

func isFatal(s os.Signal) bool { return slices.Contains(fatalSignals, s) }

// catch subscribes to signals. A signal that is ignored, as under nohup, stays ignored, so that the
// command inherits that.
func catch(signals chan<- os.Signal, which []os.Signal) {
	for _, s := range which {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
}

// cancelOnSignal calls cancel at a fatal signal. stop gives the channel back to the
// caller, and returns the exit for that signal if there was one.
func cancelOnSignal(signals <-chan os.Signal, cancel context.CancelFunc) (stop func() error) {
	stopped := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		defer close(result)
		for {
			select {
			case <-stopped:
				return
			case s := <-signals:
				if isFatal(s) {
					cancel()
					result <- exit{code: exitSignal + int(s.(syscall.Signal))}
					return
				}
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(stopped)
		return <-result
	})
}
