package main

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/interlock/interlock"
)

// maxKillAfter keeps stopTime within the 24 h that the library accepts.
const maxKillAfter = 20 * time.Hour

// stopTime returns for how long Redis must keep the lock after the lease has ended, so that the job is gone by then.
//
// It is more than killAfter, because it counts from a break, and killAfter from when this process learns of that.
// Without pub/sub, that takes a round trip and up to a twentieth of the stop time, or 100 ms. The rest
// of the margin is for drift between the clocks, and for killed processes to end.
func stopTime(killAfter time.Duration) time.Duration {
	return killAfter + killAfter/10 + 500*time.Millisecond
}

// A supervisor ties a job to a lease.
type supervisor struct {
	command   []string
	job       *job
	signals   chan os.Signal
	killAfter time.Duration
	// renewed receives after the deadline of the lease has moved.
	renewed <-chan struct{}

	lease *interlock.Lease
	// interrupted is set once a fatal signal has been passed on.
	interrupted bool
}

// supervise runs the command under a lease, and returns the exit for it. By then the lock may be
// released: either the command has ended normally, or the whole job is gone.
func (s *supervisor) supervise(lease *interlock.Lease) (outcome error) {
	s.lease = lease
	catch(s.signals, otherSignals)
	if err := s.armGuard(); err != nil {
		return exit{code: exitLost, err: err}
	}
	if err := s.job.start(s.command, []string{fmt.Sprint("INTERLOCK_FENCE=", lease.Fence())}); err != nil {
		return err
	}
	// The guard ends now. Otherwise a kill during the release would reach what the command has left behind.
	defer s.job.close()

	code, ended := s.awaitCommand()
	if ended && !s.wasSignalled(code) {
		return exit{code: code}
	}
	s.job.killWithin(s.killAfter)
	// A signal ends a shell at once, while the children that do its work may still be stopping.
	if ended && s.awaitDescendants() {
		return exit{code: code}
	}
	s.stopAfterLoss()
	return exit{code: exitLost}
}

// armGuard has the job killed killAfter after the present end of the lease, in case this process cannot
// act then. If the lease is lost already, it returns why, and the guard keeps the deadline that it has.
func (s *supervisor) armGuard() error {
	end := s.lease.Deadline() // It is read first, because a lost lease may give the present time instead.
	if err := s.lease.Err(); err != nil {
		return err
	}
	s.job.killAt(end.Add(s.killAfter))
	return nil
}

func (s *supervisor) name() string { return filepath.Base(s.command[0]) }

// wasSignalled goes by the exit code too, to notice signals that did not pass through this process,
// such as a Ctrl-C while the command has the terminal.
func (s *supervisor) wasSignalled(code int) bool {
	const lastSignal = 31
	endedBySignal := code > exitSignal && code <= exitSignal+lastSignal
	return s.interrupted || endedBySignal
}

// awaitCommand returns the command's exit code, unless the lease is lost first.
func (s *supervisor) awaitCommand() (code int, ended bool) {
	for s.lease.Err() == nil {
		select {
		case code := <-s.job.exited:
			for len(s.signals) > 0 { // The signal that stops a whole service may reach the command first.
				s.passOn(<-s.signals)
			}
			return code, true
		case <-s.renewed:
			_ = s.armGuard() // A loss ends the loop.
		case sig := <-s.signals:
			s.passOn(sig)
		case <-s.lease.Context().Done():
		}
	}
	return 0, false
}

// awaitDescendants reports whether the rest of the job ended before the lease was lost.
// Even a killed process can take time to end.
func (s *supervisor) awaitDescendants() (ended bool) {
	killing := s.job.killing
	announceKill := func() {
		printMessage("killing what %s left running", s.name())
		killing = nil
	}
	for s.lease.Err() == nil {
		select {
		case <-killing:
			announceKill()
		case <-s.job.gone:
			select {
			case <-killing: // Both were ready.
				announceKill()
			default:
			}
			return true
		case sig := <-s.signals:
			s.passOn(sig)
		case <-s.lease.Context().Done():
		}
	}
	return false
}

// stopAfterLoss asks the job to end, and waits until it has ended or has been killed.
func (s *supervisor) stopAfterLoss() {
	// The message must not delay the signal: the standard error may be a pipe that is full.
	var printing sync.WaitGroup
	printing.Go(func() { printMessage("%v; stopping %s", s.lease.Err(), s.name()) })
	s.job.terminate()
	<-s.job.gone
	printing.Wait()
}

func (s *supervisor) passOn(sig os.Signal) {
	if s.lease.Err() != nil {
		return // If this process was suspended, the command must not continue without the lock.
	}
	if isFatal(sig) {
		s.interrupted = true
	}
	s.job.signal(sig)
}
