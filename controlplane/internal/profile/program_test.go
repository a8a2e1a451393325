package profile

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestAnImageSelectsOnlyItsOwnProgram(t *testing.T) {
	set, err := Load(strings.NewReader(`
- {name: postgres, images: [library/postgres], entrypoint: [docker-entrypoint.sh], args: [postgres]}
- {name: script, images: [team/app], entrypoint: [python3, agent.py]}
- {name: shell-form, images: [team/old], commandInArgs: true, args: [/bin/sh, -c, serve]}
- {name: bare, images: [team/shipper]}`))
	if err != nil {
		t.Fatal(err)
	}
	const (
		v1, v2             = "image: cloudsql-docker/gce-proxy:1, ", "image: cloud-sql-connectors/cloud-sql-proxy:2, "
		sidecar, work      = "sidecar", ""
		startsV1, startsV2 = "starts cloud_sql_proxy", "starts cloud-sql-proxy"
	)
	for container, want := range map[string]string{
		v1 + "command: [/cloud_sql_proxy, -instances=a]":             sidecar,
		v1 + "args: [/cloud_sql_proxy]":                              sidecar,
		v1 + "command: [/initd, --, /cloud_sql_proxy]":               sidecar,
		v1 + "command: [sh, -c, 'sleep 30; echo dumped']":            work,
		v1 + "args: [sh, -c, 'echo /cloud_sql_proxy']":               work,
		v1 + "command: [pg_dump]":                                    work,
		v1 + "command: [/.lastcall/bin/initd, await, --, pg_dump]":   work,
		v1 + "command: [sh, -c], args: ['exec /cloud_sql_proxy -x']": startsV1,
		v1 + "command: [sh, -c, 'cd /; /cloud_sql_proxy & pg_dump']": startsV1,
		v2 + "args: ['project:region:db']":                           sidecar,
		v2 + "command: [cloud-sql-proxy]":                            sidecar,
		v2 + "command: [/secrets/wrapper], args: [/cloud-sql-proxy]": startsV2,

		"image: postgres":                                           sidecar,
		"image: postgres, args: [-c, fsync=off]":                    sidecar,
		"image: postgres, args: [postgres, -c, fsync=off]":          sidecar,
		"image: postgres, args: [pg_dump]":                          work,
		"image: postgres, command: [docker-entrypoint.sh, pg_dump]": work,
		"image: postgres, command: [sh, -c, pg_dump -h postgres]":   work,
		"image: postgres, command: [pg_dump, -h, postgres]":         work,
		"image: team/app, args: [run]":                              sidecar,
		"image: team/app, command: [python3, agent.py, run]":        sidecar,
		"image: team/app, command: [python3, migrate.py]":           work,
		"image: team/old, command: [/bin/sh, -c, serve]":            sidecar,
		"image: team/old, command: [/bin/sh, -c, migrate]":          work,
		"image: team/shipper, args: [--follow]":                     sidecar,
		"image: team/shipper, command: [/bin/shipper]":              sidecar,
		"image: team/shipper, command: [/bin/backfill]":             work,

		"image: otel/opentelemetry-collector":                "runs the program that the profile otelcol-image describes",
		"image: registry.example/release/proxyv2":            "runs the program that the profile istio describes",
		"image: hashicorp/vault, args: [operator, snapshot]": work,
	} {
		c := &corev1.Container{}
		if err := yaml.Unmarshal([]byte("{"+container+"}"), c); err != nil {
			t.Fatal(err)
		}
		got := sidecar
		if set.Match(&metav1.ObjectMeta{}, c) == nil {
			got = set.Resemblance(c)
		}
		if !strings.Contains(got, want) || want == work && got != work {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
}

func TestANameDoesNotShowWhatAContainerRuns(t *testing.T) {
	const istio, dapr, vault = "sidecar.istio.io/status", "dapr.io/sidecar-injected", "vault.hashicorp.com/agent-inject-status"
	for _, tc := range []struct{ mark, container, want string }{
		{"", "name: istio-proxy", ""},
		{istio, "name: istio-proxy, args: [proxy, sidecar]", "istio"},
		{"", "name: mesh, image: istio/proxyv2, args: [proxy]", "istio"},
		{"", "name: istio-proxy, command: [pilot-agent]", "istio"},
		{"", "name: istio-proxy, command: [/initd, --, /usr/local/bin/pilot-agent]", "istio"},
		{"", "name: istio-proxy, image: envoy, command: [envoy]", ""},
		{istio, "name: istio-proxy, args: [sh, -c, envoy]", ""},
		{istio, "name: istio-proxy, image: istio/proxyv2, command: [sh, -c, pilot-agent]", ""},
		{istio, "name: istio-proxy, image: hashicorp/vault, args: [agent]", ""},
		{"", "name: daprd, args: [/daprd]", ""},
		{dapr, "name: daprd, args: [/daprd]", "dapr"},
		{dapr, "name: daprd, args: [/dlv, exec, /daprd]", ""},
		{"", "name: vault-agent, image: hashicorp/vault, command: [/bin/sh, -ec]", ""},
		{vault, "name: vault-agent, image: hashicorp/vault, command: [/bin/sh, -ec]", "vault-agent"},
	} {
		c, got := &corev1.Container{}, ""
		if err := yaml.Unmarshal([]byte("{"+tc.container+"}"), c); err != nil {
			t.Fatal(err)
		}
		if p := Builtin().CertainlyRunBy(&metav1.ObjectMeta{Annotations: map[string]string{tc.mark: ""}}, c); p != nil {
			got = p.Name
		}
		if got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
