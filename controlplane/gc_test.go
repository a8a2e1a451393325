package main

import "testing"

func TestOnlyALargeHeapIsCollectedEarly(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 100, 6: 100, 12: 50, 24: 25, 500: 25} {
		if got := gcPercentFor(liveMiB << 20); got != want {
			t.Errorf("a heap of %d MiB may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}
