package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// Controller is asked for its state at each scrape.
type Controller interface {
	PodsListed() bool
	QueueDepth() int
	Unwatched() int
	Overdue(now time.Time) Overdue
}

// Overdue totals the pods that should have ended by now.
type Overdue struct {
	// ByReason has a count for every reason, even if it is 0.
	ByReason         map[reason.Reason]int
	MilliCPU, Memory int64
	LongestWait      time.Duration
	// These are counted apart, and are in none of the above.
	Suspected, OutOfScope int
}

// Observe adds the controller's gauges.
func (m *Metrics) Observe(controller Controller) {
	m.Registry.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		gauge := func(name, help string, value float64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, value)
		}
		listed := 0.0
		if controller.PodsListed() {
			listed = 1
		}
		gauge("lastcall_pods_listed", "1 once the replica has listed the pods, and can stop their sidecars.", listed)
		gauge("lastcall_queue_depth", "Sidecars that wait for a worker.", float64(controller.QueueDepth()))
		gauge("lastcall_namespaces_unwatched", "Listed namespaces that are gone, or that the controlplane may not read.",
			float64(controller.Unwatched()))

		overdue := controller.Overdue(time.Now())
		byReason := prometheus.NewDesc("lastcall_pods_overdue", "Pods that should have ended by now.", []string{"reason"}, nil)
		for why, count := range overdue.ByReason {
			out <- prometheus.MustNewConstMetric(byReason, prometheus.GaugeValue, float64(count), string(why))
		}
		gauge("lastcall_overdue_cpu_cores", "CPU that the overdue pods request.", float64(overdue.MilliCPU)/1000)
		gauge("lastcall_overdue_memory_bytes", "Memory that the overdue pods request.", float64(overdue.Memory))
		gauge("lastcall_overdue_longest_wait_seconds", "Longest time since an overdue pod's workload ended.", overdue.LongestWait.Seconds())
		gauge("lastcall_pods_suspected", "Pods that may hang on a sidecar that nobody has named.", float64(overdue.Suspected))
		gauge("lastcall_pods_out_of_scope", "Pods that hang, and that Lastcall leaves alone.", float64(overdue.OutOfScope))
	}))
}
