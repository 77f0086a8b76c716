package recipes

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// TestManualShowsTheCode compares the code blocks of docs/recipes.md with the files that
// the tests run. A block is all that follows a file's imports. Long recipes are only linked.
func TestManualShowsTheCode(t *testing.T) {
	read := func(path string) string {
		return strings.ReplaceAll(string(must(os.ReadFile(path))(t)), "\r\n", "\n")
	}
	manual, blocks := read("../../docs/recipes.md"), map[string]bool{}
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		blocks[match[1]] = true
	}
	files := slices.Concat(must(filepath.Glob("*.go"))(t), must(filepath.Glob("../../compare/recipes/*.go"))(t))
	for _, file := range files {
		if slices.Contains([]string{"doc.go", "drain_test.go", "job_test.go", "manual_test.go", "prune_test.go", "recipes_test.go"}, filepath.Base(file)) {
			continue
		}
		_, code, _ := strings.Cut(read(file), "\n)\n\n")
		if !blocks[code] && !strings.Contains(manual, "Copy ["+file+"](") {
			t.Errorf("docs/recipes.md has no block with the code of %s:\n%s", file, code)
		}
		delete(blocks, code)
	}
	for code := range blocks {
		t.Errorf("no file has this block of docs/recipes.md:\n%s", code)
	}
}
