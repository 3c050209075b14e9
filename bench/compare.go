package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/redistest"
)

// A row is one figure of one workload: every round's value, by contender.
type row struct {
	workload string
	figure
	values map[string][]float64
}

// compare runs the contenders in turn within each round, so that a slow spell of the machine hits all.
func (b *bench) compare() (rows []row) {
	server := redistest.Start(b)
	far := server.Proxy()
	far.Delay(time.Millisecond)
	for _, w := range workloads {
		if !b.wants(w.name) {
			continue
		}
		addr := server.Addr
		if w.far {
			addr = far.Addr
		}
		first := len(rows)
		for _, f := range w.figures {
			rows = append(rows, row{w.name, f, map[string][]float64{}})
		}
		rounds, length := b.rounds, b.length
		if w.quick && !b.brief {
			rounds, length = 5*rounds, length/5
		}
		for round := range rounds {
			b.progress("%s, round %d", w.name, round+1)
			for turn := range contenders {
				c := contenders[(turn+round)%len(contenders)]
				if c.role == floor && w.waits {
					continue
				}
				server.Do("flushall")
				runtime.GC()
				for i, value := range w.run(trial{func() client { return c.connect(addr) }, server.Addr, length}) {
					rows[first+i].values[c.name] = append(rows[first+i].values[c.name], value)
				}
			}
		}
	}
	return rows
}

// best returns the median of the best peer.
func (r row) best() float64 {
	var medians []float64
	for _, c := range contenders {
		if c.role == peer {
			medians = append(medians, median(r.values[c.name]))
		}
	}
	if r.lowerIsBetter {
		return slices.Min(medians)
	}
	return slices.Max(medians)
}

// score is what the bar applies to.
func (r row) score(name string) float64 {
	if r.absolute {
		return median(r.values[name])
	}
	return median(r.values[name]) / r.best()
}

func (r row) verdict() string {
	scores := []float64{r.score("Mutex"), r.score("Queue")}
	sign, met := "≥", slices.Min(scores) >= r.bar
	if r.lowerIsBetter {
		sign, met = "≤", slices.Max(scores) <= r.bar
	}
	ratios := fmt.Sprintf("%.2f, %.2f", scores[0], scores[1])
	if r.absolute {
		ratios = "no ratio"
	}
	return fmt.Sprintf("%s | %s %g, %s", ratios, sign, r.bar, outcome(met))
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func comparisonTable(rows []row) string {
	var out strings.Builder
	out.WriteString("| Workload | Figure |")
	for _, c := range contenders {
		fmt.Fprintf(&out, " %s |", c.name)
	}
	fmt.Fprintf(&out, " Mutex, Queue to best peer | Bar |\n|---|---|%s---|---|\n", strings.Repeat("--:|", len(contenders)))
	for _, r := range rows {
		fmt.Fprintf(&out, "| %s | %s |", r.workload, r.name)
		for _, c := range contenders {
			fmt.Fprintf(&out, " %s |", summary(r.values[c.name]))
		}
		fmt.Fprintf(&out, " %s |\n", r.verdict())
	}
	return out.String()
}

// summary gives the median, and half the interquartile range as a share of it.
func summary(values []float64) string {
	if len(values) == 0 {
		return ""
	}
	middle := median(values)
	if middle == 0 {
		return "0"
	}
	sorted, quarter := slices.Sorted(slices.Values(values)), len(values)/4
	return fmt.Sprintf("%s ±%.0f%%", number(middle), 50*(sorted[len(sorted)-1-quarter]-sorted[quarter])/middle)
}

// number gives three significant digits.
func number(v float64) string {
	if v < 1000 {
		return fmt.Sprintf("%.3g", math.Min(v, 999))
	}
	unit := math.Pow(10, math.Floor(math.Log10(v))-2)
	n := int(math.Round(v/unit) * unit)
	return fmt.Sprintf("%d,%03d", n/1000, n%1000)
}
