// Package metrics declares every metric of ours. None has a label that names a pod.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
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
