// Command sbom prints a CycloneDX bill of materials for an image of ours, which holds only Go programs.
// It has no time and no serial number, so that the same programs give the same bytes.
package main

import (
	"debug/buildinfo"
	"encoding/json"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
)

type bill struct {
	Format   string `json:"bomFormat"`
	Spec     string `json:"specVersion"`
	Version  int    `json:"version"`
	Metadata struct {
		Component component `json:"component"`
	} `json:"metadata"`
	Components []component `json:"components"`
}

type component struct {
	Type    string `json:"type"`
	Name    string `json:"name"`
	Version string `json:"version"`
	URL     string `json:"purl,omitempty"`
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: sbom IMAGE VERSION PROGRAM...")
	}
	image, version := os.Args[1], os.Args[2]
	modules := map[string]component{}
	add := func(kind, path, version string) {
		url := "pkg:golang/" + path + "@" + strings.ReplaceAll(version, "+", "%2B")
		modules[url] = component{kind, path, version, url}
	}
	for _, program := range os.Args[3:] {
		build, err := buildinfo.ReadFile(program)
		if err != nil {
			log.Fatal(err)
		}
		add("application", build.Main.Path, version)
		add("library", "stdlib", strings.TrimPrefix(build.GoVersion, "go"))
		for _, module := range build.Deps {
			add("library", module.Path, module.Version)
		}
	}

	b := bill{Format: "CycloneDX", Spec: "1.6", Version: 1}
	b.Metadata.Component = component{Type: "container", Name: image, Version: version}
	for _, url := range slices.Sorted(maps.Keys(modules)) {
		b.Components = append(b.Components, modules[url])
	}
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(b); err != nil {
		log.Fatal(err)
	}
}
