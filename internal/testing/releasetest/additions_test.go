package releasetest

import "github.com/interlock/interlock"

// additionScenarios have the format 2 release meet what the working tree adds to that format.
var additionScenarios = map[string]scenario{
	"once/failure is a minimum hold": failureIsAMinimumHold,
	"once/forgotten run":             forgottenRunIsNotShared,
}

func failureIsAMinimumHold(f *fleet, release, current build) {
	runner, caller := f.start(current.with("retry-after 1h")), f.start(release)
	fence := runner.send("once 1h").granted(0)
	runner.expect("fail", "failed")
	if got := f.expectSameState("inspect", runner, caller).Holders[0].Status; got != interlock.StatusReleased {
		f.Fatalf("got the status %q, want %q", got, interlock.StatusReleased)
	}
	caller.waitForRun(runner)
	runner.expect("forget", "ok")
	fence = caller.granted(fence)
	caller.expect("finish", resultOf(fence))
	runner.expect("once 1h", resultOf(fence)) // The text of the failure is no result.
}

func forgottenRunIsNotShared(f *fleet, release, current build) {
	runner, operator, caller := f.start(current), f.start(current), f.start(release)
	fence := runner.send("once 1h").granted(0)
	caller.waitForRun(runner)
	operator.expect("forget", "ok")
	runner.expect("finish", resultOf(fence))
	caller.granted(fence)
}
