package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	goGCPercent = 100
	// lowestGCPercent is for a large heap. That is mostly the cache, and doubling it would buy little time.
	lowestGCPercent = 15
	// minHeadroom keeps a small heap from being collected every few requests.
	minHeadroom = 4 << 20
)

// paceGC keeps the garbage collector's setting in step with the size of the heap, until ctx ends.
func paceGC(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	current := goGCPercent
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.Read(live)
		if percent := gcPercentFor(live[0].Value.Uint64()); percent != current {
			debug.SetGCPercent(percent)
			current = percent
		}
	}, 100*time.Millisecond)
}

// gcPercentFor returns how far a heap may grow before it is collected again.
func gcPercentFor(liveBytes uint64) int {
	if liveBytes <= minHeadroom {
		return goGCPercent
	}
	return max(lowestGCPercent, int(100*minHeadroom/liveBytes))
}
