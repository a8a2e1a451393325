//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// These need the built program, whose memory no race detector swells.
func TestInjectUnderAMemoryCap(t *testing.T) {
	inject := func(input string) (string, error) {
		return cluster.Run([]byte(input), "prlimit", fmt.Sprint("--data=", 400<<20), cluster.Program("kubectl-lastcall"),
			"inject", "-f", "-")
	}
	output, err := inject(pods.JobList(10_000))
	if got := strings.Count(output, "lastcall-install"); got != 10_000 {
		t.Errorf("%d of 10,000 Jobs were injected: %.300v", got, err)
	}

	long := "kind: A\nlong: &a " + strings.Repeat("x", 1<<20) + "\n"
	var laughs strings.Builder
	for i := range 30 {
		fmt.Fprintf(&laughs, "a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for input, want := range map[string]string{
		long + "copies: [" + strings.Repeat("*a,", 3000) + "]":         "4 MiB for one object",
		strings.Repeat(long+"copies: [*a, *a]\n---\n", 12):             "the file is larger than the limit of 32 MiB",
		"kind: A\na0: &a0 []\n" + laughs.String():                      "250000 keys and values",
		"kind: A\ndenser: [" + strings.Repeat("a: ,", 1_000_000) + "]": "600000 commas",
		"kind: A\ndense: {" + strings.Repeat("1,", 599_000) + "}":      "250000 keys and values",
		"kind: A\nhuge: [" + strings.Repeat("1,", 15<<20) + "]":        "4 MiB for one object",
		strings.Repeat("{}\n", 10<<20):                                 "50000 objects",
		"kind: List\nitems:\n" + strings.Repeat("- a\n", 7<<20):        "50000 objects",
	} {
		if _, err := inject(input); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.30q: got %.300v, want %q", input, err, want)
		}
	}
}
