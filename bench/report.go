package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func (b *bench) machine() string {
	version, err := exec.Command(redistest.Binary(b), "--version").Output()
	check(err)
	server, _, _ := strings.Cut(string(version), " sha=")
	cpu := runtime.GOARCH
	if info, err := os.ReadFile("/proc/cpuinfo"); err == nil {
		if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
			cpu = string(model[1])
		}
	}
	return fmt.Sprintf("%d cores (%s), %s, %s, %s.", runtime.NumCPU(), cpu, runtime.GOOS, runtime.Version(), server)
}

const oneRun = "One run."

func (b *bench) medians() string {
	return fmt.Sprintf("Medians of %d rounds of %v; ± is half the interquartile range.", b.rounds, b.length)
}

// summary gives the median and the spread.
func summary(values []float64) string {
	return fmt.Sprintf("%s ±%.0f%%", number(median(values)), spread(values))
}

// spread returns half the interquartile range, in percent of the median.
func spread(values []float64) float64 {
	middle := median(values)
	if middle == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	quarter := len(values) / 4
	return 50 * (sorted[len(sorted)-1-quarter] - sorted[quarter]) / middle
}

// number gives three significant digits, with commas between the thousands.
func number(v float64) string {
	rounded, err := strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64)
	check(err)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for i := len(text) - 3; i > 0 && rounded >= 1000; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
