// Command mkreference writes the table of annotations into the chart's schema and the manual, for `make generate`.
package main

import (
	"fmt"
	"log"
	"os"
	"regexp"
	"strings"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/names"
)

func main() {
	var rows, properties []string
	for _, a := range policy.Table {
		rows = append(rows, strings.ReplaceAll(fmt.Sprintf("| `%s` | %s | %s |", a.Key, a.Default, a.Meaning), "|  |", "| |"))
		key := strings.Replace(regexp.QuoteMeta(strings.TrimPrefix(a.Key, names.Prefix)), "<container>", "[-a-z0-9]+", 1)
		key = "^(" + regexp.QuoteMeta(names.Prefix) + ")?" + key + "$"
		properties = append(properties, fmt.Sprintf(`        %q: {"$ref": "#/definitions/%s"}`, key, a.Syntax))
	}
	replaceLines("docs/configuration.md", "| `"+names.Prefix, strings.Join(rows, "\n"))
	replaceLines("deploy/chart/values.schema.json", `        "^(lastcall`, strings.Join(properties, ",\n"))
}

// replaceLines puts text in place of the one run of lines that start with prefix.
func replaceLines(path, prefix, text string) {
	before, err := os.ReadFile(path)
	if err != nil {
		log.Fatal(err)
	}
	lines := regexp.MustCompile(`(?m)(^` + regexp.QuoteMeta(prefix) + `.*\n)+`)
	if runs := len(lines.FindAll(before, -1)); runs != 1 {
		log.Fatalf("%s has %d runs of lines that start with %s, and needs one", path, runs, prefix)
	}
	if err := os.WriteFile(path, lines.ReplaceAllLiteral(before, []byte(text+"\n")), 0o644); err != nil {
		log.Fatal(err)
	}
}
