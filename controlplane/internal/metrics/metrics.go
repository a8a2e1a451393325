// Package metrics declares every metric of ours. None has a label that names a pod.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// The routes and results of a stop. A call that fails has its reason as the result.
const (
	RouteCall       = "grpc"
	RouteAnnotation = "annotation"
	RouteTombstone  = "tombstone"
	RouteSignal     = "signal"
	RouteReplace    = "replace"

	ResultStopped   = "Stopped"
	ResultDuplicate = "Duplicate"
	ResultWritten   = "Written"
	ResultRehearsed = "Rehearsed"
	ResultFailed    = "Failed"
	ResultDryRun    = "DryRun"
)

// Metrics is a registry and what is in it.
type Metrics struct {
	Registry          *prometheus.Registry
	Stops             *prometheus.CounterVec
	PodsEnded         *prometheus.CounterVec
	StopDelay         prometheus.Histogram
	SidecarRestarts   prometheus.Counter
	SidecarKills      prometheus.Counter
	SidecarFailures   prometheus.Counter
	Admissions        *prometheus.CounterVec
	Methods           *prometheus.CounterVec
	AdmissionDuration prometheus.Histogram
	CertificateExpiry *prometheus.GaugeVec
	KeysDamaged       prometheus.Gauge
	EventsDropped     prometheus.Counter
	Panics            prometheus.Counter
}

// New returns metrics in a registry of their own.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	in := promauto.With(registry)
	m := &Metrics{
		Registry: registry,
		Stops: in.NewCounterVec(prometheus.CounterOpts{
			Name: "lastcall_stops_total", Help: "Attempts to stop a sidecar.",
		}, []string{"route", "result"}),
		PodsEnded: in.NewCounterVec(prometheus.CounterOpts{
			Name: "lastcall_pods_ended_total", Help: "Pods that Lastcall has ended, by the route that stopped their last sidecar.",
		}, []string{"route"}),
		StopDelay: in.NewHistogram(prometheus.HistogramOpts{
			Name: "lastcall_stop_delay_seconds", Help: "Time from the workload's end, plus any linger, to the stop of a sidecar.",
			Buckets: []float64{0.5, 1, 1.5, 2, 3, 5, 10, 30, 60, 300},
		}),
		SidecarRestarts: in.NewCounter(prometheus.CounterOpts{
			Name: "lastcall_sidecar_restarts_total", Help: "Times that initd started a failed sidecar again.",
		}),
		SidecarKills: in.NewCounter(prometheus.CounterOpts{
			Name: "lastcall_sidecar_kills_total", Help: "Sidecars that initd killed because their grace was over.",
		}),
		SidecarFailures: in.NewCounter(prometheus.CounterOpts{
			Name: "lastcall_sidecar_nonzero_exits_total", Help: "Sidecars whose own last exit code was not 0, and was not passed on.",
		}),
		Admissions: in.NewCounterVec(prometheus.CounterOpts{
			Name: "lastcall_webhook_decisions_total", Help: "Pods that the webhook has seen.",
		}, []string{"decision"}),
		Methods: in.NewCounterVec(prometheus.CounterOpts{
			Name: "lastcall_webhook_methods_total", Help: "Pods that the webhook has injected, by the method that it chose and why.",
		}, []string{"method", "reason"}),
		AdmissionDuration: in.NewHistogram(prometheus.HistogramOpts{
			Name: "lastcall_webhook_duration_seconds", Help: "Time that the webhook spends on a pod.",
			Buckets: []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25},
		}),
		// A vector with no labels, so that the series is absent when there is no webhook.
		CertificateExpiry: in.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lastcall_certificate_expiry_timestamp_seconds", Help: "When the certificate that the webhook serves expires.",
		}, nil),
		KeysDamaged: in.NewGauge(prometheus.GaugeOpts{
			Name: "lastcall_keys_damaged", Help: "1 while the signing keys in the Secret cannot be read.",
		}),
		EventsDropped: in.NewCounter(prometheus.CounterOpts{
			Name: "lastcall_events_dropped_total", Help: "Events that could not be recorded.",
		}),
		Panics: in.NewCounter(prometheus.CounterOpts{
			Name: "lastcall_panics_total", Help: "Times that a bug cut short the work on one pod.",
		}),
	}
	// Prometheus misses the first step of a series that does not start at 0.
	for _, route := range []string{RouteCall, RouteAnnotation, RouteTombstone, RouteSignal, RouteReplace} {
		m.PodsEnded.WithLabelValues(route)
	}
	return m
}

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
