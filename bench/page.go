package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

const pageName = "performance.md"

// aroundTable returns the page up to the end of a table's first marker, and from the start of its second.
func aroundTable(dir, name string) (before, after string, err error) {
	begin, end := "<!-- bench: "+name+" -->", "<!-- end of "+name+" -->"
	file := filepath.Join(dir, pageName)
	page, err := os.ReadFile(file)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", "", fmt.Errorf("%s lacks %s followed by %s", file, begin, end)
	}
	return before + begin, end + after, nil
}

// writeTable replaces one table of the page, and writes its chart, if it has one, beside the page.
func writeTable(dir, name, text, chart string) error {
	before, after, err := aroundTable(dir, name)
	if err != nil {
		return err
	}
	if chart != "" {
		if err := os.WriteFile(filepath.Join(dir, name+".svg"), []byte(chart), 0o644); err != nil {
			return err
		}
		text += fmt.Sprintf("\n![The %s table as a chart](%[1]s.svg)\n", name)
	}
	return os.WriteFile(filepath.Join(dir, pageName), []byte(before+"\n"+text+after), 0o644)
}
