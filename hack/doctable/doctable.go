// Package doctable lets tests hold the tables in docs/ to the code.
package doctable

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var codeSpan = regexp.MustCompile("`([^`]+)`")

// Rows returns the code spans in each cell of the tables under a heading of a page.
func Rows(t *testing.T, page, heading string) (rows [][][]string) {
	t.Helper()
	dir, _ := os.Getwd()
	text, err := os.ReadFile(filepath.Join(dir, "docs", page))
	for ; err != nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		text, err = os.ReadFile(filepath.Join(filepath.Dir(dir), "docs", page))
	}
	_, section, found := strings.Cut(string(text), "# "+heading+"\n")
	if !found {
		t.Fatalf("docs/%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		var row [][]string
		for _, cell := range strings.Split(line, "|")[1:] {
			var spans []string
			for _, match := range codeSpan.FindAllStringSubmatch(cell, -1) {
				spans = append(spans, match[1])
			}
			row = append(row, spans)
		}
		rows = append(rows, row)
	}
	return rows
}

// Check fails unless the first column under a heading names exactly what the code has.
func Check(t *testing.T, page, heading string, inCode []string) {
	t.Helper()
	var documented []string
	for _, row := range Rows(t, page, heading) {
		documented = append(documented, row[0]...)
	}
	Same(t, documented, inCode)
}

// Same reports each name that is on one side only.
func Same(t *testing.T, documented, inCode []string) {
	t.Helper()
	for _, name := range inCode {
		if !slices.Contains(documented, name) {
			t.Errorf("%s is not documented", name)
		}
	}
	for _, name := range documented {
		if !slices.Contains(inCode, name) {
			t.Errorf("%s is documented, but does not exist", name)
		}
	}
}

// Flags returns the flags that a help text lists, long and short.
func Flags(help string) (flags []string) {
	for _, match := range regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`).FindAllStringSubmatch(help, -1) {
		flags = append(flags, slices.DeleteFunc(match[1:], func(flag string) bool { return flag == "" })...)
	}
	return flags
}
