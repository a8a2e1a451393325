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
	for _, file := range []string{"policy/reason.go", "delivery/failure.go", "inject/notes.go", "events/events.go", "diagnose/pod.go"} {
		source, err := os.ReadFile("internal/" + file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range declaration.FindAllSubmatch(source, -1) {
			reasons = append(reasons, string(match[1]))
		}
	}
	doctable.Check(t, "troubleshooting.md", "Reasons", reasons)
}
