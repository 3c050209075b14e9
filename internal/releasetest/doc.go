// Package releasetest tests that the first release and the working tree can share one fleet.
//
// The tests build ./worker against each, and drive processes of both on one server.
// The first release comes from the repository's history, so they need a full git checkout, and -long.
package releasetest
