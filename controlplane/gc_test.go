package main

import "testing"

func TestOnlyALargeHeapIsCollectedEarly(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 100, 4: 100, 8: 50, 16: 25, 500: 15} {
		if got := gcPercentFor(liveMiB << 20); got != want {
			t.Errorf("a heap of %d MiB may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}
