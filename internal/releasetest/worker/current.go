//go:build !released

package main

import "context"

// Commands that need API newer than the first release's go here.
func init() {
	commands["current"] = func(context.Context, *worker, []string) (string, error) { return "ok", nil }
}
