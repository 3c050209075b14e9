// Package faulttest holds only tests: of the library under network faults, among
// processes that pause and die, and on each kind of deployment.
package faulttest
