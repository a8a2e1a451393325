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

// Cell is the text of one cell.
type Cell string

// Names returns the cell's code spans.
func (c Cell) Names() (names []string) {
	for _, match := range codeSpan.FindAllStringSubmatch(string(c), -1) {
		names = append(names, match[1])
	}
	return names
}

// Rows returns the rows that start with a code span, in the tables under a heading of a page.
func Rows(t *testing.T, page, heading string) (rows [][]Cell) {
	t.Helper()
	_, section, found := strings.Cut(readPage(t, page), "# "+heading+"\n")
	if !found {
		t.Fatalf("docs/%s has no heading %q", page, heading)
	}
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if !strings.HasPrefix(line, "| `") {
			continue
		}
		var row []Cell
		for _, cell := range strings.Split(line, "|")[1:] {
			row = append(row, Cell(strings.TrimSpace(cell)))
		}
		rows = append(rows, row)
	}
	return rows
}

// readPage looks upwards from the directory of the package under test.
func readPage(t *testing.T, page string) string {
	t.Helper()
	for dir, _ := os.Getwd(); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if text, err := os.ReadFile(filepath.Join(dir, "docs", page)); err == nil {
			return string(text)
		}
	}
	t.Fatalf("there is no docs/%s", page)
	return ""
}

// Check fails unless the first column under a heading names exactly what the code has.
func Check(t *testing.T, page, heading string, inCode []string) {
	t.Helper()
	var documented []string
	for _, row := range Rows(t, page, heading) {
		documented = append(documented, row[0].Names()...)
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
