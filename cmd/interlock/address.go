package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An address is a Redis URL that has been checked, so that go-redis uses it exactly as written.
// Without the checks, its parsers silently drop some parts, and its clients panic on some values.
type address struct {
	// url lacks the database, which the parser for a Cluster would drop.
	url      *url.URL
	database int
	// skipVerify is the option skip_verify. url lacks it too, because the parser for a Cluster would refuse it.
	skipVerify bool
	// sentinel is set if the URL names a primary, and severalNodes if it has addr options.
	sentinel, severalNodes bool
}

// where names the server without the password.
func (a address) where() string { return cmp.Or(a.url.Host, a.url.Path) }

// errAddress does not repeat the address, since any part of it may be the password.
var errAddress = errors.New("the Redis address is not a valid URL or host:port; percent-encode any punctuation in its password")

// parseAddress reads a URL or host:port. primary is the value of --sentinel.
func parseAddress(text, primary string) (address, error) {
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	if err != nil || hasStrayParts(u) {
		return address{}, errAddress
	}
	options, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return address{}, errAddress
	}
	if _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); err != nil {
		return address{}, errors.New("the port of the Redis address is out of range")
	}
	if u.Scheme == "unix" && u.Host != "" && u.Host != "localhost" {
		return address{}, errors.New("the address of a socket is unix:///path, with three slashes")
	}
	if primary != "" {
		if options.Has("master_name") && options.Get("master_name") != primary {
			return address{}, errors.New("--sentinel and master_name name two primaries")
		}
		options.Set("master_name", primary)
	}
	if err := checkOptions(options); err != nil {
		return address{}, err
	}
	a := address{url: u, sentinel: options.Has("master_name"), severalNodes: options.Has("addr")}
	if a.database, err = cutDatabase(u, options); err != nil {
		return address{}, err
	}
	if a.skipVerify, err = cutSkipVerify(options); err != nil {
		return address{}, err
	}
	u.RawQuery = options.Encode()
	return a, nil
}

// hasStrayParts reports whether a "#", "/" or "?" in a password may have split the URL in the wrong place.
func hasStrayParts(u *url.URL) bool {
	if u.Opaque != "" || u.Fragment != "" {
		return true
	}
	return u.Scheme != "unix" && strings.Contains(u.Path+u.RawQuery, "@")
}

// cutSkipVerify removes skip_verify from the options, and returns it. The values are those of go-redis.
func cutSkipVerify(options url.Values) (bool, error) {
	value := options.Get("skip_verify")
	options.Del("skip_verify")
	switch value {
	case "true", "1":
		return true, nil
	case "false", "0", "":
		return false, nil
	}
	return false, errors.New("the URL option skip_verify must be true or false")
}

// cutDatabase removes the database from the path and from the checked options, and returns it.
func cutDatabase(u *url.URL, options url.Values) (int, error) {
	database, _ := strconv.Atoi(options.Get("db")) // Without the option, it is 0.
	if path := strings.Trim(u.Path, "/"); path != "" && u.Scheme != "unix" {
		inPath, err := strconv.ParseUint(path, 10, 31)
		if err != nil {
			return 0, errors.New("the path of the Redis address must be the number of a database")
		}
		if options.Has("db") && database != int(inPath) {
			return 0, errors.New("the Redis address names two databases")
		}
		database = int(inPath)
		u.Path = ""
	}
	options.Del("db")
	return database, nil
}

func checkOptions(options url.Values) error {
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if len(options[name]) > 1 && name != "addr" {
			return fmt.Errorf("the URL option %s is given twice", name)
		}
		if err := checkOption(name, options.Get(name), options.Has("master_name")); err != nil {
			return fmt.Errorf("the URL option %s %w", name, err)
		}
	}
	return nil
}

// These are far above any useful value, and far below what overflows or exhausts memory.
const (
	maxCount    = 100_000
	maxBuffer   = 64 << 20
	maxDuration = 365 * 24 * time.Hour
)

// checkOption chooses the check by the suffix of the name, so that it also covers options that
// go-redis adds later. go-redis itself refuses unknown names, and malformed durations and booleans.
func checkOption(name, value string, sentinel bool) error {
	switch name {
	case "addr", "username", "password", "client_name", "identity_suffix", "identitySuffix":
		return nil
	case "master_name":
		if value == "" {
			return errors.New("is empty")
		}
		return nil
	case "replica_only", "route_by_latency", "route_randomly":
		if on, _ := strconv.ParseBool(value); on && sentinel {
			return errors.New("cannot be used with Sentinel: locks are on the primary")
		}
		return nil
	case "db":
		return checkRange(value, 0, math.MaxInt32)
	case "protocol":
		return checkRange(value, 2, 3)
	case "max_retries", "max_redirects", "pipeline_pool_size": // -1 turns these off.
		return checkRange(value, -1, maxCount)
	}
	if strings.HasSuffix(name, "_buffer_size") {
		return checkRange(value, 0, maxBuffer)
	}
	switch name[strings.LastIndex(name, "_")+1:] {
	case "size", "conns", "dials", "retries", "seconds":
		return checkRange(value, 0, maxCount)
	}
	// A duration is a number of seconds, or has a unit. Any other value gives 0 here.
	seconds, _ := strconv.ParseInt(value, 10, 64)
	duration, _ := time.ParseDuration(value)
	if duration > maxDuration || seconds > int64(maxDuration/time.Second) {
		return errors.New("must be at most a year")
	}
	return nil
}

func checkRange(value string, low, high int) error {
	if n, err := strconv.Atoi(value); err != nil || n < low || n > high {
		return fmt.Errorf("must be a whole number from %d to %d", low, high)
	}
	return nil
}
