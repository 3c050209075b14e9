// Package formattest checks that everything a release stored in Redis still opens, and that keys in
// any other format are left alone.
package formattest
