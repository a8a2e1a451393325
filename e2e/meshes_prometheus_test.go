//go:build e2e && meshes

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

// The node has a network of its own, so the port is free.
const prometheusAddress = "127.0.0.1:9090"

type prometheus struct{ stuck *scenario }

// startPrometheus runs it with the shipped rules, beside a pod that cannot end.
func startPrometheus(t *testing.T) prometheus {
	must(t, kube.Scale(t.Context(), 2))
	replicas, err := kube.Replicas(t.Context())
	must(t, err)
	dir := t.TempDir()
	config := fmt.Sprintf(`{"global": {"scrape_interval": "2s", "evaluation_interval": "2s"}, "rule_files": [%q],
		"scrape_configs": [{"job_name": "lastcall", "static_configs": [{"targets": [%q, %q]}]}]}`,
		cluster.Path("deploy/chart/files/alerts.yaml"),
		net.JoinHostPort(replicas[0].Status.PodIP, "8080"), net.JoinHostPort(replicas[1].Status.PodIP, "8080"))
	must(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(strings.ReplaceAll(config, "\t", " ")), 0o600))
	server := exec.Command(cluster.MeshTool("prometheus/bin/prometheus"), "--log.level=error",
		"--config.file", filepath.Join(dir, "config.yaml"), "--storage.tsdb.path", dir, "--web.listen-address", prometheusAddress)
	server.Stderr = os.Stderr
	must(t, server.Start())
	t.Cleanup(func() { cluster.Kill(server) })

	s := unmeshed.newScenario(t)
	s.job("stuck", pods.Work("main", ""), helper(""), pods.Annotate(names.Method, "replace"), pods.Annotate(names.Grace, "1"))
	return prometheus{s}
}

// query returns the series of an instant query, each as its labels and its value.
func (prometheus) query(expression string) (series []string, err error) {
	response, err := http.Get("http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(expression))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%s: %s %w", expression, answer.Error, err)
	}
	for _, one := range answer.Data.Result {
		series = append(series, string(one))
	}
	return series, nil
}

func (p prometheus) check(t *testing.T) {
	if up, err := p.query(`up{job="lastcall"} == 1`); len(up) != 2 {
		t.Errorf("the replicas that it scrapes are %q: %v", up, err)
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile(cluster.Path("deploy/chart/files/dashboard.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			series, err := p.query(strings.ReplaceAll(target.Expr, "$__rate_interval", "30m"))
			if len(series) == 0 || strings.Contains(fmt.Sprint(series), "NaN") {
				t.Errorf("%s gives %q: %v", target.Expr, series, err)
			}
		}
	}

	// The rule is as we ship it, so the pod must be overdue for ten minutes.
	var firing []string
	must(t, wait.PollUntilContextTimeout(t.Context(), time.Second, 10*time.Minute+cluster.Timeout,
		true, func(context.Context) (_ bool, err error) {
			firing, err = p.query(`ALERTS{alertstate="firing"}`)
			return len(firing) > 0, err
		}))
	contains(t, firing[0], "LastcallPodsOverdue", `"reason":"CannotReplace"`)
	if len(firing) > 1 {
		t.Errorf("these fire: %q", firing)
	}

	p.stuck.lastcall("rescue", "job/stuck", "--force").succeeds()
	eventually(t, func() error {
		if firing, err := p.query(`ALERTS{alertstate="firing"}`); len(firing) > 0 || err != nil {
			return fmt.Errorf("after the rescue, %q still fire: %w", firing, err)
		}
		return nil
	})
}
