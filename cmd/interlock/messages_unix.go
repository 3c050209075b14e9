//go:build unix

package main

import (
	"encoding/gob"
	"io"
	"syscall"
)

// An order is a message from interlock to the guard.
type order struct {
	Kind        orderKind
	Command     []string
	Environment []string
	Signal      syscall.Signal
	At          deadline
}

type orderKind int

const (
	orderStart   orderKind = iota // start Command, with Environment added to the guard's own
	orderSignal                   // send Signal to the job
	orderSuspend                  // suspend the descendants outside the command's process group
	orderKillAt                   // kill the job at the time At, which replaces any earlier one
	orderExit                     // exit, and leave alone whatever still runs
)

// A report is a message from the guard to interlock.
type report struct {
	Kind   reportKind
	Group  int
	Code   int
	Error  string
	Signal syscall.Signal
}

type reportKind int

const (
	reportStarted    reportKind = iota // the command runs, and leads the process group Group
	reportNotStarted                   // Error says why, and Code is the exit code for that
	reportStopped                      // Signal has suspended the command
	reportExited                       // the command has ended with Code
	reportKilling                      // the guard begins to kill the job
	reportGone                         // the command and all of its descendants have ended
	reportLeaving                      // the guard follows orderExit, so its end is no failure
)

// receive decodes messages. It closes the channel when the other process has ended.
func receive[M order | report](socket io.Reader) <-chan M {
	messages := make(chan M)
	go func() {
		defer close(messages)
		decoder := gob.NewDecoder(socket)
		for {
			var m M
			if decoder.Decode(&m) != nil {
				return
			}
			messages <- m
		}
	}()
	return messages
}
