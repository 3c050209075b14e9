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
	charted  bool
	figure
	values map[string][]float64
}

func (b *bench) peers() result {
	rows := b.measureSpeeds()
	columns := withRoles(ours, peer, baseline)
	r := b.comparison(rows, columns)
	r.chart = barChart(slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.charted }), columns)
	return r
}

func (b *bench) turns() result { return b.comparison(b.measureSpeeds(), withRoles(withTurns, peer)) }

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
		rows = append(rows, row{workload: w.name, charted: w.charted, figure: f, values: map[string][]float64{}})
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

// comparison formats the rows that the first of the columns has run. The ratio and the spread refer to that column.
func (b *bench) comparison(rows []row, columns []contender) result {
	var out strings.Builder
	out.WriteString("| Workload |")
	for _, c := range columns {
		fmt.Fprintf(&out, " %s |", c.name)
	}
	fmt.Fprintf(&out, " To best peer |\n|---|%s--:|\n", strings.Repeat("--:|", len(columns)))
	for _, r := range rows {
		first := r.values[columns[0].name]
		if len(first) == 0 {
			continue
		}
		fmt.Fprintf(&out, "| %s: %s | %s |", r.workload, r.name, summary(first))
		for _, c := range columns[1:] {
			if values := r.values[c.name]; len(values) > 0 {
				out.WriteString(" " + number(median(values)))
			}
			out.WriteString(" |")
		}
		fmt.Fprintf(&out, " %s |\n", ratio(median(first), r.best()))
	}
	return result{sampling: b.medians(), markdown: out.String()}
}

// ratio is empty if there is nothing to divide by.
func ratio(value, reference float64) string {
	if reference == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", value/reference)
}
