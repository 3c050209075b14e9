// Package releasetest tests that each release can share a fleet with the working tree.
//
// The tests build ./worker three times: against the format 1 release, the format 2 release and the
// working tree. They run processes of these builds together, on one server and on a Cluster.
// The releases come from the repository's history, so the tests need a full git checkout. They also need -long.
package releasetest
