// Package interlock provides distributed locks on Redis.
package interlock
