package docs_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/interlock/interlock/internal/testing/locktest"
)

// snippetContext declares what the snippets in the manual use without declaring it.
const snippetContext = `package snippets

import (
	"context"
	"errors"
	"log"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlocktest"
)

var (
	ctx    context.Context
	rdb    *redis.Client
	locks  *interlock.Client
	t      *testing.T
	work   func(context.Context) error

	key, from, to, id string
	amount int64

	sendInvoice   func(context.Context, int) error
	consume       func(context.Context, int) error
	pay           func(context.Context, string) ([]byte, error)
)
`

func manual(w *locktest.World) map[string]string {
	files, err := filepath.Glob("../docs/*.md")
	w.OK(err)
	pages := map[string]string{}
	for _, file := range append(files, "../README.md", "../CONTRIBUTING.md", "../CHANGELOG.md", "../interlockgocron/README.md") {
		text, err := os.ReadFile(file)
		w.OK(err)
		pages[file] = string(text)
	}
	return pages
}

func TestSnippetsCompile(t *testing.T) {
	w := &locktest.World{T: t}
	source := snippetContext
	for file, text := range manual(w) {
		for _, at := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			source += fmt.Sprintf("\nfunc _() error {\n//line %s:%d\n%s\nreturn nil\n}\n", file, 1+strings.Count(text[:at[2]], "\n"), text[at[2]:at[3]])
		}
	}
	w.Assert(strings.Contains(source, "README.md"), "the README has no snippet")

	dir := t.TempDir()
	file := filepath.Join(dir, "snippets.go")
	overlayFile := filepath.Join(dir, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {"snippets/snippets.go": file}})
	w.OK(err)
	w.OK(os.WriteFile(file, []byte(source), 0o600))
	w.OK(os.WriteFile(overlayFile, overlay, 0o600))
	out, err := exec.CommandContext(t.Context(), "go", "build", "-overlay", overlayFile, "./snippets").CombinedOutput()
	w.Assert(err == nil, "%v\n%s", err, out)
}

func TestLinkTargetsExist(t *testing.T) {
	w := &locktest.World{T: t}
	pages := manual(w)
	for file, text := range pages {
		prose := regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(prose, -1) {
			target := file
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(file), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", file, err)
			} else if link[2] != "" && !slices.Contains(anchors(pages[target]), link[2]) {
				t.Errorf("%s: %s has no heading #%s", file, target, link[2])
			}
		}
	}
}

func anchors(page string) (list []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		list = append(list, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return list
}
