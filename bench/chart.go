package main

import (
	"fmt"
	"math"
	"strings"
)

const blue = "#1f6feb"

func picture(width, height int, body string) string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, height, body)
}

// barChart draws each row's medians as bars, on a scale of its own.
func barChart(rows []row, columns []contender) string {
	const width, labels, longest, pitch = 420, 85, 260, 17
	panel := pitch*len(columns) + 40
	var svg strings.Builder
	colours := map[role]string{ours: blue, withTurns: blue, peer: "#8c959f", baseline: "#d0d7de"}
	for i, r := range rows {
		x, y := 10+i%2*width, 22+i/2*panel
		better, highest := "higher", 1e-9
		if r.lowerIsBetter {
			better = "lower"
		}
		for _, c := range columns {
			if values := r.values[c.name]; len(values) > 0 {
				highest = max(highest, median(values))
			}
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan>: %s (%s is better)</text>`+"\n", x, y, r.workload, r.name, better)
		for _, c := range columns {
			if len(r.values[c.name]) == 0 {
				continue
			}
			y += pitch
			value := median(r.values[c.name])
			length := max(1, int(longest*value/highest))
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="13" fill="%s"/><text x="%d" y="%d">%s</text>`+"\n",
				x, y, c.name, x+labels, y-11, length, colours[c.role], x+labels+length+5, y, number(value))
		}
	}
	return picture(2*width+20, panel*((len(rows)+1)/2)+10, svg.String())
}

// An axis runs from its first tick to its last.
type axis struct {
	label string
	ticks []float64
	log   bool
}

// share returns the position of a value on the axis, from 0 to 1. A value outside the axis is drawn at its edge.
func (a axis) share(v float64) float64 {
	low, high := a.ticks[0], a.ticks[len(a.ticks)-1]
	v = min(max(v, low), high)
	if a.log {
		return math.Log(v/low) / math.Log(high/low)
	}
	return (v - low) / (high - low)
}

// A plot has a line for each contender, through the same values of x.
type plot struct {
	title  string
	x, y   axis
	xs     []float64
	lines  [][]float64
	shaded [2]float64 // a range of x
}

const plotWidth, plotHeight = 215, 150

// The lines differ in their dashes too, since they often lie on top of each other.
var lineStyles = []string{
	`stroke="` + blue + `" stroke-width="3"`,
	`stroke="#bc4c00" stroke-width="1.5"`,
	`stroke="#1a7f37" stroke-width="1.5" stroke-dasharray="6 3"`,
	`stroke="#24292f" stroke-width="1.5" stroke-dasharray="2 2"`,
}

// lineChart draws rows of plots under one legend.
func lineChart(field []contender, grid ...[]plot) string {
	const cellWidth, cellHeight, legend = plotWidth + 85, plotHeight + 75, 30
	var svg strings.Builder
	for i, c := range field {
		fmt.Fprintf(&svg, `<path d="M%d 16h28" %s/><text x="%d" y="20">%s</text>`+"\n", 65+125*i, lineStyles[i], 99+125*i, c.name)
	}
	for i, plots := range grid {
		for j, p := range plots {
			fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n%s</g>\n", 65+j*cellWidth, legend+28+i*cellHeight, p.draw())
		}
	}
	return picture(10+cellWidth*len(grid[0]), legend+cellHeight*len(grid), svg.String())
}

func (p plot) draw() string {
	x := func(v float64) float64 { return plotWidth * p.x.share(v) }
	y := func(v float64) float64 { return plotHeight * (1 - p.y.share(v)) }
	var svg strings.Builder
	fmt.Fprintf(&svg, `<text y="-12" font-weight="bold">%s</text>`+"\n", p.title)
	if from, to := x(p.shaded[0]), x(p.shaded[1]); to > from {
		fmt.Fprintf(&svg, `<rect x="%.1f" width="%.1f" height="%d" fill="#fff1c2"/>`+"\n", from, to-from, plotHeight)
	}
	for _, tick := range p.y.ticks {
		fmt.Fprintf(&svg, `<path d="M0 %.1fh%d" stroke="#d8dee4"/><text x="-6" y="%.1f" text-anchor="end" font-size="11">%s</text>`+"\n",
			y(tick), plotWidth, y(tick)+4, number(tick))
	}
	for _, tick := range p.x.ticks {
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle" font-size="11">%s</text>`+"\n", x(tick), plotHeight+16, number(tick))
	}
	fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle">%s</text>`+"\n", plotWidth/2, plotHeight+33, p.x.label)
	fmt.Fprintf(&svg, `<text transform="translate(-50 %d) rotate(-90)" text-anchor="middle">%s</text>`+"\n", plotHeight/2, p.y.label)
	for i, line := range p.lines {
		var points []string
		for j, v := range line {
			points = append(points, fmt.Sprintf("%.1f,%.1f", x(p.xs[j]), y(v)))
		}
		fmt.Fprintf(&svg, `<polyline points="%s" fill="none" stroke-linejoin="round" %s/>`+"\n", strings.Join(points, " "), lineStyles[i])
	}
	return svg.String()
}
