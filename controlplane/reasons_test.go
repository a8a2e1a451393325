package main

import (
	"os"
	"regexp"
	"testing"

	"github.com/lastcall/lastcall/hack/doctable"
)

func TestReasonsAreDocumented(t *testing.T) {
	declaration := regexp.MustCompile(`Reason += "(\w+)"`)
	var reasons []string
	for _, file := range []string{
		"internal/policy/reason.go", "internal/delivery/failure.go", "internal/inject/notes.go", "internal/events/events.go",
		"kubectl-lastcall/internal/diagnose/pod.go",
	} {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			reasons = append(reasons, string(match[1]))
		}
	}
	doctable.Check(t, "troubleshooting.md", "Reasons", reasons)
}
