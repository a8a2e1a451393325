// Command mkschema writes the annotations into the chart's schema, for `make generate`.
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

const schemaFile = "deploy/chart/values.schema.json"

var generatedLines = regexp.MustCompile(`(?m)(^ +"\^\(lastcall.*\n)+`)

func main() {
	var properties []string
	for _, a := range policy.Table {
		key := strings.Replace(regexp.QuoteMeta(strings.TrimPrefix(a.Key, names.Prefix)), "<container>", "[-a-z0-9]+", 1)
		key = "^(" + regexp.QuoteMeta(names.Prefix) + ")?" + key + "$"
		properties = append(properties, fmt.Sprintf(`        %q: {"$ref": "#/definitions/%s"}`, key, a.Syntax))
	}
	schema, err := os.ReadFile(schemaFile)
	if err != nil {
		log.Fatal(err)
	}
	if runs := len(generatedLines.FindAll(schema, -1)); runs != 1 {
		log.Fatalf("%s has %d runs of lines for annotations, and needs one", schemaFile, runs)
	}
	schema = generatedLines.ReplaceAllLiteral(schema, []byte(strings.Join(properties, ",\n")+"\n"))
	if err := os.WriteFile(schemaFile, schema, 0o644); err != nil {
		log.Fatal(err)
	}
}
