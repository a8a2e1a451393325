// Package panics keeps a bug that one pod brings out from ending the controlplane. Anybody may create such a pod.
package panics

import (
	"fmt"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/rs/zerolog"
)

// Guard counts and logs panics.
type Guard struct {
	Count prometheus.Counter
	Log   zerolog.Logger
}

// Run does some work on one pod, and reports whether it came to its end.
func (g Guard) Run(namespace, name string, work func()) (finished bool) {
	defer func() {
		if cause := recover(); cause != nil {
			g.Count.Inc()
			g.Log.Error().Str("pod", namespace+"/"+name).Str("panic", fmt.Sprint(cause)).Bytes("stack", debug.Stack()).
				Msg("a bug in Lastcall; passing over this pod")
		}
	}()
	work()
	return true
}
