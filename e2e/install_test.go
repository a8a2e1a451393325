//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

func TestShippedManifests(t *testing.T) {
	install(t)

	t.Run("applying them again disturbs nothing", func(t *testing.T) {
		defer injectedIstio.newScenario(t).admitWithoutPause()()
		run(t, "kubectl", "apply", "-f", cluster.Path("deploy/install.yaml"))
		run(t, "kubectl", "-n", "lastcall", "rollout", "restart", "deployment/controlplane")
		must(t, kube.AwaitLastcall(t.Context(), true))
		must(t, kube.Scale(t.Context(), 2))
	})

	t.Run("long-running pods do not reach the webhook", func(t *testing.T) {
		needs(t, 28, "matchConditions")
		contains(t, run(t, "kubectl", "get", "mutatingwebhookconfiguration", "zz-lastcall", "-o", "yaml"),
			"object.spec.restartPolicy != 'Always'")
	})

	// No API server that we can run is newer than our types, so the test sends the review itself.
	t.Run("a field that we do not know survives", func(t *testing.T) {
		const pod = `{"metadata": {"annotations": {"sidecar.istio.io/status": ""}},
			"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "novelty": "main's"}, {"name": "istio-proxy"}]}}`
		answer, err := kube.CoreV1().RESTClient().Post().AbsPath(
			"/api/v1/namespaces/lastcall/services/https:controlplane:https-webhook/proxy/inject").
			Body([]byte(`{"request": {"kind": {"kind": "Pod"}, "operation": "CREATE", "object": ` + pod + `}}`)).DoRaw(t.Context())
		must(t, err)
		var review admissionv1.AdmissionReview
		must(t, json.Unmarshal(answer, &review))
		patch, err := jsonpatch.DecodePatch(review.Response.Patch)
		must(t, err)
		patched, err := patch.Apply([]byte(pod))
		must(t, err)
		contains(t, string(patched), `{"name":"main","novelty":"main's",`, "lastcall-install")
	})

	t.Run("a replica admits pods before it has listed any", func(t *testing.T) {
		run(t, "kubectl", "patch", "clusterrole", "lastcall", "--type=json", "-p", `[
			{"op": "test", "path": "/rules/1/resources", "value": ["pods"]}, {"op": "remove", "path": "/rules/1"}]`)
		defer run(t, "kubectl", "apply", "-f", cluster.Path("deploy/install.yaml"))
		run(t, "kubectl", "-n", "lastcall", "rollout", "restart", "deployment/controlplane")
		must(t, kube.AwaitLastcall(t.Context(), true))
		must(t, kube.Scale(t.Context(), 2))
		if listed := sumOverReplicas(t, "lastcall_pods_listed"); listed > 0 {
			t.Errorf("%d replicas have listed the pods", listed)
		}
	})

	t.Run("check sees a rollout that has failed", failedRollout)

	t.Run("a replica outside the cluster does the work", func(t *testing.T) {
		s := injectedIstio.newScenario(t)
		s.job("job", s.work("main", "-until-released"))
		s.running("job")
		must(t, kube.Scale(t.Context(), 0))
		outside := exec.Command(cluster.Program("controlplane"), "--kubeconfig", os.Getenv("KUBECONFIG"), "--annotation-route",
			"--health-address=127.0.0.1:0")
		must(t, outside.Start())
		s.release("job")
		s.succeeds("job")
		must(t, outside.Process.Signal(syscall.SIGTERM))
		must(t, outside.Wait())
	})
}

func TestFailurePolicyFailCannotDeadlock(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	const fail = "webhook.failurePolicy=Fail"
	manifests, err := kube.Render(fail)
	must(t, err)
	documents := bytes.Split(manifests, []byte("\n---\n"))
	webhook := documents[slices.IndexFunc(documents, func(d []byte) bool {
		return bytes.Contains(d, []byte("kind: MutatingWebhookConfiguration"))
	})]

	t.Log("the webhook comes first, with no replica behind it")
	_, err = cluster.Run(webhook, "kubectl", "apply", "-f", "-")
	must(t, err)
	s := injectedIstio.newScenario(t)
	eventually(t, func() error {
		if _, err := kube.Admit(t.Context(), s.namespace, s.spec("trial", s.work("main", ""))); err == nil {
			return errors.New("a Job's pod was admitted")
		}
		return nil
	})
	s.job("held", s.work("main", ""))
	if kube.Minor >= 28 {
		s.pod("server", pods.Work("main", "-for=1h"), func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyAlways })
	}

	t.Log("the rest follows, and then the namespace loses its labels and every replica")
	install(t, fail)
	run(t, "kubectl", "patch", "namespace", "lastcall", "--type=json", "-p", `[{"op": "replace", "path": "/metadata/labels", "value": {}}]`)
	s.succeeds("held")
	must(t, kube.Scale(t.Context(), 0))
	must(t, kube.Scale(t.Context(), 2))
	must(t, kube.AwaitInjection(t.Context(), "default"))
}

func helm(t *testing.T, args ...string) string {
	t.Helper()
	return run(t, slices.Concat([]string{"helm"}, args, []string{"-n", "lastcall", "--wait"})...)
}

func TestHelm(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	helm(t, "install", "lastcall", cluster.Path("deploy/chart"), "--create-namespace")
	uninstall := sync.OnceFunc(func() { helm(t, "uninstall", "lastcall") })
	defer uninstall()
	must(t, kube.AwaitInjection(t.Context(), "default"))
	key := signingKeys(t)

	s := injectedIstio.newScenario(t)
	s.job("across", s.work("main", "-until-released"))
	s.job("outliving", s.work("main", "-until-released"))
	outliving := s.running("outliving")
	s.running("across")

	t.Log("an upgrade, which adds a profile and shortens the hold")
	stop := s.admitWithoutPause()
	helm(t, "upgrade", "lastcall", cluster.Path("deploy/chart"), "--set",
		"webhook.holdTimeout=2s,profiles[0].name=logs,profiles[0].containers={shipper}")
	must(t, kube.Scale(t.Context(), 2))
	stop()
	s.release("across")
	s.job("profiled", pods.Work("main", ""), pods.With(pods.Standin("shipper", "agent")), pods.Annotate(pods.Unmeshed, "true"))
	s.succeeds("across")
	s.succeeds("profiled")
	s.holdTimesOut()

	t.Log("uninstalling keeps the key, and leaves running pods healthy")
	uninstall()
	awaitSigningKeys(t, key)
	if now := s.running("outliving"); now.UID != outliving.UID || pods.Status(now, "istio-proxy").RestartCount > 0 {
		t.Errorf("the pod was disturbed: %v", now.Status)
	}
	s.release("outliving")
	s.exited("outliving", "main")
	s.follow(s.status("outliving", "Lastcall is not installed, so nothing stops istio-proxy"), "kubectl lastcall stop")
	s.succeeds("outliving")
}

func TestListedNamespaces(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	listed, other := injectedIstio.newScenario(t), injectedIstio.newScenario(t)
	deleted, err := kube.Namespace(t.Context(), "deleted", nil)
	must(t, err)
	helm(t, "install", "lastcall", cluster.Path("deploy/chart"), "--create-namespace",
		"--set=namespaces={"+listed.namespace+","+deleted+"}")
	defer helm(t, "uninstall", "lastcall")

	t.Log("a listed namespace is deleted, and an upgrade replaces the replicas")
	run(t, "kubectl", "delete", "namespace", deleted)
	contains(t, helm(t, "upgrade", "lastcall", cluster.Path("deploy/chart"), "--reuse-values", "--set=logLevel=warn"),
		deleted+" does not exist")
	listed.lastcall("check").printed("warn  rbac", deleted+" is gone", "ok    injection")
	must(t, kube.Scale(t.Context(), 2))
	contains(t, run(t, "kubectl", "get", "--raw", metricsPath), "lastcall_namespaces_unwatched 1")

	listed.job("job", listed.work("main", ""), pods.Firewall("REJECT"))
	other.untouched(other.pod("pod", pods.Work("main", "")))
	listed.succeeds("job")
	listed.lastcall("check").succeeds()
	if answer, _ := cluster.Run(nil, "kubectl", "auth", "can-i", "list", "pods", "-n", other.namespace, asControlplane); answer != "no\n" {
		t.Errorf("may the controlplane list another namespace's pods? %s", answer)
	}
	other.exited("pod", "main")
	contains(t, other.lastcall("status").succeeds(), "does not watch this namespace")
}

func TestDryRun(t *testing.T) {
	install(t, "dryRun=true")
	must(t, kube.Swap(pods.Istio))
	s := swappedIstio.newScenario(t)
	eventually(t, func() error {
		result := kube.CoreV1().RESTClient().Post().Namespace(s.namespace).Resource("pods").Param("dryRun", "All").Body(
			s.spec("trial", s.work("main", ""))).Do(t.Context())
		if !strings.Contains(fmt.Sprint(result.Warnings()), "would inject the pod, by method initd") {
			return fmt.Errorf("no warning from the webhook: %w", result.Error())
		}
		return nil
	})
	s.job("job", s.work("main", ""))
	s.job("bare", pods.Work("main", ""), pods.With(pods.Standin("agent", "agent")), pods.Annotate(names.Sidecars, "agent"),
		pods.Annotate(pods.Unmeshed, "true"))
	pod := s.exited("job", "main")
	s.hears(pod, "DryRun", "would stop istio-proxy")
	bare := s.exited("bare", "main")
	s.event(bare, "CannotReplace")
	contains(t, s.event(bare, "DryRun").Message, "the work has succeeded, and its Job completes") // and no promise
	contains(t, s.lastcall("status").succeeds(), "dry run: would be stopping istio-proxy", "no initd in agent")
	if strings.Contains(pod.Spec.String(), "lastcall") || strings.Contains(s.log(pod, "istio-proxy"), "stopping") {
		t.Error("the dry run changed or stopped the pod")
	}
}

// meshControlplane gives Lastcall's namespace those labels until the test ends, and returns once every replica has the proxy.
func meshControlplane(t *testing.T, proxy string, labels ...string) {
	label := func(labels ...string) {
		run(t, append([]string{"kubectl", "label", "--overwrite", "namespace", "lastcall"}, labels...)...)
	}
	// A mesh's init container needs NET_ADMIN, unless it has a CNI plugin.
	label(append(labels, "pod-security.kubernetes.io/enforce=privileged")...)
	t.Cleanup(func() {
		for _, assignment := range labels {
			key, _, _ := strings.Cut(assignment, "=")
			label(key + "-")
		}
		must(t, kube.Uninstall(context.Background()))
	})
	must(t, kube.Scale(t.Context(), 0))
	must(t, kube.Scale(t.Context(), 2))
	must(t, kube.AwaitInjection(t.Context(), "default"))
	replicas, err := kube.Replicas(t.Context())
	must(t, err)
	for _, replica := range replicas {
		if pods.Status(&replica, proxy).Name == "" {
			t.Fatalf("%s has no proxy", replica.Name)
		}
	}
}

func TestMeshedController(t *testing.T) {
	install(t)
	meshControlplane(t, "linkerd-proxy", "standin/mesh=linkerd", "standin/order=mesh-first")
	s := injectedLinkerd.newScenario(t)
	s.job("job", s.work("main", ""))
	contains(t, s.log(s.succeeds("job"), "linkerd-proxy"), "Kill from")
}

// The test plays cert-manager's part: it fills the Secret and the caBundle.
func TestCertificateFromElsewhere(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	rendered, err := kube.Render("webhook.certManager.enabled=true")
	must(t, err)
	certificate, key, err := certutil.GenerateSelfSignedCertKey("controlplane.lastcall.svc", nil, nil)
	must(t, err)
	documents := slices.DeleteFunc(strings.Split(string(rendered), "\n---\n"), func(d string) bool {
		return strings.Contains(d, "apiVersion: cert-manager.io")
	})
	manifests := strings.Replace(strings.Join(documents, "\n---\n"), "clientConfig:\n",
		"clientConfig:\n      caBundle: "+base64.StdEncoding.EncodeToString(certificate)+"\n", 1)
	must(t, kube.Apply(t.Context(), []byte(manifests)))

	t.Log("with no certificate no replica is ready, and sidecars are stopped all the same")
	s := unmeshed.newScenario(t)
	eventually(t, func() error {
		_, err := cluster.Run(nil, "kubectl", "-n", "lastcall", "get", "configmap", "lastcall-public-keys")
		return err
	})
	publicKey := strings.Fields(s.lastcall("keys").succeeds())[4]
	manifest, err := json.Marshal(
		s.spec("pod", pods.Work("main", ""), helper(""), func(pod *corev1.Pod) { pod.APIVersion, pod.Kind = "v1", "Pod" }))
	must(t, err)
	injected, err := cluster.Run(manifest, cluster.Program("kubectl-lastcall"), "inject", "-f", "-", "--public-key", publicKey)
	must(t, err)
	_, err = cluster.Run([]byte(injected), "kubectl", "-n", s.namespace, "create", "-f", "-")
	must(t, err)
	contains(t, s.log(s.succeeds("pod"), "helper"), "Kill from")
	ready := run(t, "kubectl", "-n", "lastcall", "get", "deployment/controlplane", "-o", "jsonpath={.status.readyReplicas}")
	if ready != "" {
		t.Errorf("%s replicas are ready", ready)
	}

	secrets := kube.CoreV1().Secrets("lastcall")
	_, err = secrets.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "lastcall-webhook-tls"}, Data: map[string][]byte{"tls.crt": certificate, "tls.key": key},
	}, metav1.CreateOptions{})
	must(t, err)
	// A change to a pod has the kubelet update its volumes now, and not within the minute.
	run(t, "kubectl", "-n", "lastcall", "annotate", "pods", "--all", "e2e.test/certificate=issued")
	must(t, kube.AwaitLastcall(t.Context(), true))
	s.lastcall("check").succeeds()
	must(t, kube.Uninstall(t.Context()))
	must(t, secrets.Delete(t.Context(), "lastcall-webhook-tls", metav1.DeleteOptions{}))
}
