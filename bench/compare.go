package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// A row is one figure of one workload: every round's value, by contender.
type row struct {
	workload string
	figure
	values map[string][]float64
}

func (b *bench) peers() result { return b.judge(b.measureSpeeds(), ours) }
func (b *bench) turns() result { return b.judge(b.measureSpeeds(), withTurns) }

func (b *bench) measureSpeeds() []row {
	if b.speeds != nil {
		return b.speeds
	}
	server := redistest.Start(b)
	for _, w := range speedWorkloads {
		var roles []role
		if b.wants("peers") {
			roles = append(roles, ours, baseline)
		}
		if b.wants("turns") && w.turns {
			roles = append(roles, withTurns)
		}
		if len(roles) > 0 {
			b.speeds = append(b.speeds, b.compare(server, w, withRoles(append(roles, peer)...))...)
		}
	}
	return b.speeds
}

// compare runs every contender in each round, so that a period in which the machine is slow affects all of them.
func (b *bench) compare(server *redistest.Server, w workload, field []contender) (rows []row) {
	if !b.rows.MatchString(w.name) {
		return nil
	}
	addr := server.Addr
	if w.far {
		addr = withLatency(server, 2*time.Millisecond)
	}
	for _, f := range w.figures {
		rows = append(rows, row{w.name, f, map[string][]float64{}})
	}
	rounds, length := b.rounds, b.length
	if w.minor {
		rounds = (rounds + 1) / 2
	}
	if w.quick && !b.brief {
		rounds, length = 5*rounds, length/5
	}
	for round := range rounds {
		b.progress("  %s, round %d", w.name, round+1)
		for i := range field {
			c := field[(i+round)%len(field)]
			if c.role == baseline && w.waits {
				continue
			}
			if c.role == ours && w.queue {
				c.connect = onServer(queue)
			}
			server.Do("flushall")
			runtime.GC()
			t := trial{connect: func() client { return c.connect(addr) }, contender: c, server: server, length: length}
			for j, value := range w.run(t) {
				rows[j].values[c.name] = append(rows[j].values[c.name], value)
			}
		}
	}
	return rows
}

// withLatency returns an address that reaches the server with the given round-trip time.
func withLatency(server *redistest.Server, roundTrip time.Duration) string {
	if roundTrip == 0 {
		return server.Addr
	}
	proxy := server.Proxy()
	proxy.Delay(roundTrip / 2)
	return proxy.Addr
}

// judge selects the rows that interlock ran in one role, and gives them the targets (bars) for that role.
func (b *bench) judge(measured []row, judged role) result {
	columns := withRoles(judged, peer)
	if judged == ours {
		columns = withRoles(ours, peer, baseline)
	}
	var rows []row
	for _, r := range measured {
		if judged == withTurns {
			r.bar = r.turnBar
		}
		if columns[0].role == judged && len(r.values[columns[0].name]) > 0 {
			rows = append(rows, r)
		}
	}
	withBars := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.bar == 0 })
	return result{b.medians(), comparisonTable(rows, columns), barChart(withBars, columns)}
}

// best returns the median of the best peer.
func (r row) best() float64 {
	var medians []float64
	for _, c := range withRoles(peer) {
		medians = append(medians, median(r.values[c.name]))
	}
	if r.lowerIsBetter {
		return slices.Min(medians)
	}
	return slices.Max(medians)
}

// verdict fills the columns for the ratio and the bar.
func (r row) verdict(name string) string {
	score, ratio := median(r.values[name]), ""
	if !r.absolute {
		score /= r.best()
		ratio = fmt.Sprintf("%.2f", score)
	}
	switch {
	case r.bar == 0:
		return ratio + " |"
	case r.lowerIsBetter:
		return fmt.Sprintf("%s | ≤ %g, %s", ratio, r.bar, outcome(score <= r.bar))
	default:
		return fmt.Sprintf("%s | ≥ %g, %s", ratio, r.bar, outcome(score >= r.bar))
	}
}

// comparisonTable formats the rows. The ratio and the bar refer to the first of the columns.
func comparisonTable(rows []row, columns []contender) string {
	var out strings.Builder
	out.WriteString("| Workload | Figure |")
	for _, c := range columns {
		fmt.Fprintf(&out, " %s |", c.name)
	}
	fmt.Fprintf(&out, " To best peer | Bar |\n|---|---|%s--:|---|\n", strings.Repeat("--:|", len(columns)))
	for _, r := range rows {
		fmt.Fprintf(&out, "| %s | %s |", r.workload, r.name)
		for _, c := range columns {
			fmt.Fprintf(&out, " %s |", summary(r.values[c.name]))
		}
		fmt.Fprintf(&out, " %s |\n", r.verdict(columns[0].name))
	}
	return out.String()
}
