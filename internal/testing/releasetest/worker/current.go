//go:build !format1 && !format2

package main

import "github.com/interlock/interlock"

// These commands need API that no release has.
func init() {
	// retry-after LENGTH
	commands["retry-after"] = addOption(interlock.WithRetryAfter)
}
