package supervisor

import (
	"slices"
	"testing"
	"time"
)

func TestBackoff(t *testing.T) {
	var backoff time.Duration
	var got []float64
	for _, ranFor := range []time.Duration{0, 0, 0, 0, 0, 0, 0, 59 * time.Second, 0, time.Minute, 0} {
		backoff = nextBackoff(backoff, ranFor)
		got = append(got, backoff.Seconds())
	}
	if want := []float64{0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 0.1, 0.2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
