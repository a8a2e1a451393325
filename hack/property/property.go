// Package property runs property tests from a seed that they print.
package property

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"os"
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
