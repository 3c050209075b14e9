package main

import (
	"fmt"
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
	colours := map[role]string{ours: blue, peer: "#8c959f", baseline: "#d0d7de"}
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
