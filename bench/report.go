package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/interlock/interlock/internal/redistest"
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
	return fmt.Sprintf("%d cores (%s), %s, %s, %s. Medians of %d rounds of %v; ± is half the interquartile range.\n",
		runtime.NumCPU(), cpu, runtime.GOOS, runtime.Version(), server, b.rounds, b.length)
}

// chart draws each row's medians as bars, on a scale of its own.
func chart(rows []row) string {
	const width, labels, longest, pitch = 380, 85, 230, 17
	panel := pitch*len(contenders) + 40
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n",
		2*width+20, panel*((len(rows)+1)/2)+10)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	colours := map[role]string{ours: "#1f6feb", peer: "#8c959f", floor: "#d0d7de"}
	for i, r := range rows {
		x, y := 10+i%2*width, 22+i/2*panel
		better, highest := "higher", 1e-9
		if r.lowerIsBetter {
			better = "lower"
		}
		for _, values := range r.values {
			highest = max(highest, median(values))
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d"><tspan font-weight="bold">%s</tspan>: %s (%s is better)</text>`+"\n", x, y, r.workload, r.name, better)
		for _, c := range contenders {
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
	svg.WriteString("</svg>\n")
	return svg.String()
}

func writeDocs(dir, report, chart string) {
	const begin, end = "<!-- figures: written by bench -->\n", "<!-- end of figures -->"
	file := filepath.Join(dir, "performance.md")
	page, err := os.ReadFile(file)
	check(err)
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		check(errors.New(file + " has no place marked for the figures"))
	}
	check(os.WriteFile(file, []byte(before+begin+report+end+after), 0o644))
	check(os.WriteFile(filepath.Join(dir, "performance.svg"), []byte(chart), 0o644))
}
