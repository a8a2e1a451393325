package metrics

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/hack/doctable"
)

type idle struct{}

func (idle) PodsListed() bool          { return true }
func (idle) Unwatched() int            { return 0 }
func (idle) QueueDepth() int           { return 0 }
func (idle) Overdue(time.Time) Overdue { return Overdue{ByReason: map[reason.Reason]int{"NoInitd": 0}} }

// exported maps each metric of ours to its labels.
func exported(t *testing.T) map[string][]string {
	m := New()
	m.Observe(idle{})
	m.Stops.WithLabelValues(RouteCall, ResultStopped)
	m.Admissions.WithLabelValues("Injected")
	m.Methods.WithLabelValues("initd", "Requested")
	m.CertificateExpiry.WithLabelValues()
	families, err := m.Registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string][]string{}
	for _, family := range families {
		if name := family.GetName(); strings.HasPrefix(name, "lastcall_") {
			labels[name] = nil
			for _, label := range family.GetMetric()[0].GetLabel() {
				labels[name] = append(labels[name], label.GetName())
			}
		}
	}
	return labels
}

func TestMetricsAreDocumented(t *testing.T) {
	doctable.Check(t, "monitoring.md", "Metrics", slices.Collect(maps.Keys(exported(t))))
}

func TestQueriesUseOnlyWhatWeExport(t *testing.T) {
	metrics := exported(t)
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		content, err := os.ReadFile("../../../deploy/chart/files/" + file)
		queries := regexp.MustCompile(`expr"?: (.*)`).FindAllStringSubmatch(string(content), -1)
		if len(queries) == 0 {
			t.Fatalf("%s has no queries: %v", file, err)
		}
		for _, query := range queries {
			text, _, _ := strings.Cut(query[1], `", "legendFormat"`)
			known := []string{"le", "__rate_interval", "by", "sum", "max", "min", "rate", "increase", "time", "absent",
				"histogram_quantile"}
			for name, labels := range metrics {
				if strings.Contains(text, name) {
					known = append(append(known, name, name+"_bucket"), labels...)
				}
			}
			for _, word := range regexp.MustCompile(`[a-z_]+`).FindAllString(text, -1) {
				if !slices.Contains(known, word) {
					t.Errorf("%s: %s uses %s", file, text, word)
				}
			}
		}
	}
}
