//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// pushImages runs the program behind `make push`.
func pushImages(t *testing.T, tag string) (repository, digest, exitDigest string) {
	repository = serveRegistry(t, false).Host + "/team/lastcall"
	pushed := strings.Fields(run(t, cluster.Path("dist/mkimage"), repository+":"+tag, repository+":"+tag, cluster.Program("")))
	_, exitDigest, _ = strings.Cut(pushed[0], "@")
	_, digest, _ = strings.Cut(pushed[1], "@")
	return repository, digest, exitDigest
}

// kustomize builds the shipped manifests, with the admission policy if the cluster has that API.
func kustomize(t *testing.T, settings string) []byte {
	dir := t.TempDir()
	manifests, err := kube.Shipped("install.yaml")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "install.yaml"), manifests, 0o600))
	run(t, "cp", cluster.Path("deploy/policy-image.yaml"), dir)
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte("resources: [install.yaml]\n"+settings), 0o600))
	return []byte(run(t, "kubectl", "kustomize", dir))
}

func TestOneOverrideMovesEveryImage(t *testing.T) {
	repository, digest, exitDigest := pushImages(t, "v9")
	withPolicy := ""
	if kube.Minor >= 30 {
		withPolicy = "replacements: [{path: policy-image.yaml}]"
	}

	for _, tc := range []struct{ override, image, exit string }{
		{"newTag: v9", ":v9", ":v9-exit"},
		{"digest: '" + digest + "'", "@" + digest, "@" + exitDigest},
	} {
		images := fmt.Sprintf("images:\n- {name: localhost/lastcall, newName: %q, %s}\n", repository, tc.override)
		manifests := kustomize(t, images+withPolicy)
		if strings.Contains(string(manifests), "localhost/lastcall") {
			t.Errorf("%s leaves the old name in:\n%s", tc.override, manifests)
		}
		must(t, kube.Apply(t.Context(), manifests))
		must(t, kube.AwaitLastcall(t.Context(), true))
		s := unmeshed.newScenario(t)
		s.job("injected", pods.Work("main", ""), helper(""))
		s.job("replaced", pods.Work("main", ""), failingShipper(), leftAsItIs)
		contains(t, s.succeeds("injected").Spec.InitContainers[0].Image, repository+tc.image)
		contains(t, s.succeeds("replaced").Spec.Containers[1].Image, repository+tc.exit)
		contains(t, s.lastcall("check", "--pull").succeeds(), "can run "+repository+tc.image+" and "+repository+tc.exit)

		if withPolicy != "" {
			_, err := cluster.Run(kustomize(t, images), "kubectl", "apply", "-f", "-")
			must(t, err)
			s.lastcall("check").fails(3, "1 check failed").printed("FAIL  admission policy", "policy-image.yaml")
		}
	}
}

// failedRollout is for a default installation, which it leaves as it was.
func failedRollout(t *testing.T) {
	s := unmeshed.newScenario(t)
	run(t, "kubectl", "-n", "lastcall", "patch", "deployment/controlplane", "--type=json", "-p",
		`[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--default=grace=banana"}]`)
	s.lastcall("check").fails(3, "1 check failed").printed("the rollout has failed", `"banana" is not a duration`)
	run(t, "kubectl", "-n", "lastcall", "rollout", "undo", "deployment/controlplane")
	must(t, kube.Scale(t.Context(), 2))
}

func TestTheChartRefusesWhatTheControlplaneWould(t *testing.T) {
	durations := []string{"banana", "30", "1.5", "2M", " 1m 30s", "'5s'", "0", "-1", "1h", "61m", "3601", "1d", "2d", "1 30s", ""}
	for key, values := range map[string][]string{
		"grace": durations, "lastcall.dev/linger": durations,
		"enabled": {"True", "off", "1", "maybe", ""}, "port": {"4300", "1023", "65535", "65536", "http"},
		"method": {"Native", "replace", "auto, initd", "fast"}, "sidecars": {"a, b", ""}, "grase": {"1"},
		"command.db": {`/bin/db "a b"`, `["/bin/db", ""]`, `/bin/db "a`, `[/bin/db]`, `[]`, " "},
	} {
		for _, value := range values {
			_, chartErr := kube.Render(fmt.Sprintf("--set-json=defaults={%q: %q}", key, value))
			flagErr := exec.Command(cluster.Program("controlplane"), "--default="+key+"="+value, "--version").Run()
			if (chartErr == nil) != (flagErr == nil) || chartErr != nil && !strings.Contains(chartErr.Error(), "defaults") {
				t.Errorf("%s=%q: the chart says %v, and the controlplane %v", key, value, chartErr, flagErr)
			}
		}
	}
	for _, value := range []string{"webhook.holdTimeout=0s", "webhook.certificateLifetime=1s", "defaults.grace=7200", "image.digest=abc"} {
		if _, err := kube.Render(value); err == nil {
			t.Errorf("the chart takes %s", value)
		}
	}
}

func TestTheChartsValuesReachItsObjects(t *testing.T) {
	digest := "sha256:" + strings.Repeat("a", 64)
	rendered, err := kube.Render("image.digest="+digest, "commonLabels.team=platform", "readerRole=true", "monitoring.dashboard=true",
		`--set-json=topologySpreadConstraints=[{"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]`)
	must(t, err)
	for document := range strings.SplitSeq(string(rendered), "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Labels map[string]string }
			Spec     struct {
				Selector struct{ MatchLabels map[string]string }
				Template corev1.PodTemplateSpec
			}
		}
		must(t, yaml.Unmarshal([]byte(document), &object))
		if object.Metadata.Labels["team"] != "platform" || object.Spec.Selector.MatchLabels["team"] != "" {
			t.Errorf("the labels are wrong in:\n%s", document)
		}
		if pod := object.Spec.Template; object.Kind == "Deployment" {
			contains(t, pod.String(), "localhost/lastcall@"+digest, "team:platform", "TopologyKey:zone")
			contains(t, pod.Spec.TopologySpreadConstraints[0].LabelSelector.String(), "app.kubernetes.io/name: lastcall")
		}
	}
}
