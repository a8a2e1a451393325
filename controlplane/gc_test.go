package main

import (
	"context"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// awaitHeadroom waits until the runtime lets the heap grow by that share of its size before it collects again.
func awaitHeadroom(t *testing.T, least, most float64) {
	t.Helper()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/goal:bytes"}}
	var share float64
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 30*time.Second, true, func(context.Context) (bool, error) {
		runtime.GC()
		metrics.Read(heap)
		share = float64(heap[1].Value.Uint64())/float64(heap[0].Value.Uint64()) - 1
		return share >= least && share <= most, nil
	}) != nil {
		t.Fatalf("the heap may grow by %.2f of its size, want %.2f to %.2f", share, least, most)
	}
}

func TestOnlyALargeHeapIsCollectedEarly(t *testing.T) {
	go paceGC(t.Context())
	cache := make([]byte, 100<<20)
	awaitHeadroom(t, 0.1, 0.2)
	runtime.KeepAlive(cache)
	awaitHeadroom(t, 0.9, 100)
}
