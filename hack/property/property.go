// Package property runs property tests from a seed that they print.
package property

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

// Check tries that many cases. Its seed is $SEED. Without one it is 1 in CI, and a fresh one elsewhere.
func Check(t *testing.T, cases int, holds func(*rapid.T)) {
	t.Helper()
	seed := cmp.Or(os.Getenv("SEED"), defaultSeed())
	t.Log("SEED=" + seed)
	if err := flag.Set("rapid.seed", seed); err != nil {
		t.Fatalf("SEED=%s is not a whole number", seed)
	}
	_ = flag.Set("rapid.checks", strconv.Itoa(cases)) // cannot fail for a number
	rapid.Check(t, holds)
}

func defaultSeed() string {
	if os.Getenv("CI") != "" {
		return "1"
	}
	return strconv.Itoa(1 + rand.IntN(1_000_000))
}

// SoundSeeds gives a fuzzer inputs that its reader must accept. A fuzzer lets the reader refuse any other, and so would
// pass with one that always fails. It must therefore tell the returned function whether each input was accepted.
func SoundSeeds(f *testing.F, seeds ...string) func(t *testing.T, input string, accepted bool) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	return func(t *testing.T, input string, accepted bool) {
		t.Helper()
		if !accepted && slices.Contains(seeds, input) {
			t.Fatalf("a sound input was refused: %q", input)
		}
	}
}
