//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/names"
)

const asControlplane = "--as=system:serviceaccount:lastcall:controlplane"

func annotationRoute(t *testing.T) {
	r := injectedLinkerd

	for _, action := range []string{"DROP", "REJECT"} {
		r.scenario(t, "three sidecars stop in order behind "+action, func(s *scenario) {
			s.job("job", s.work("main", ""), s.threeSidecars, pods.Firewall(action))
			pod := s.succeeds("job")
			contains(s.T, s.log(pod, "custom"), "token in lastcall.dev/stop", "stopped cleanly")
			contains(s.T, s.log(pod, "linkerd-proxy"), "token in lastcall.dev/stop")
			eventually(s.T, func() error {
				credits := s.events(pod, "WorkloadEnded")
				if len(credits) != 3 || strings.Count(fmt.Sprint(credits), "through the annotation") != 3 {
					return fmt.Errorf("want one stop for each sidecar, by the annotation: %v", credits)
				}
				return nil
			})
		})
	}

	r.scenario(t, "a copy with an old token is not stopped", func(s *scenario) {
		s.job("original", s.work("main", ""), pods.Firewall("REJECT"))
		old := s.succeeds("original").Annotations[names.Stop]
		if old == "" {
			s.Fatal("the original has no token")
		}
		s.job("copy", s.work("main", "-until-released"), pods.Annotate(names.Stop, old), pods.Firewall("REJECT"))
		s.stillRuns(s.running("copy"), "linkerd-proxy")
		s.release("copy")
		s.succeeds("copy")
	})

	unmeshed.scenario(t, "two pods share the host network", func(s *scenario) {
		localPort.Lock()
		defer localPort.Unlock()
		for _, name := range []string{"first", "second"} {
			s.job(name, pods.Work("main", "-until-released"), pods.With(pods.Standin("agent", "agent")),
				pods.Annotate(names.Sidecars, "agent"),
				func(pod *corev1.Pod) { pod.Spec.HostNetwork = true })
			s.running(name)
		}
		s.release("second")
		s.succeeds("second")
		s.running("first")
		s.release("first")
		s.succeeds("first")
	})

	unmeshed.scenario(t, "the controlplane may patch that annotation and nothing else", func(s *scenario) {
		needs(s.T, 30, "ValidatingAdmissionPolicy")
		s.pod("pod", pods.Work("main", "-for=1h"), pods.Annotate("note", "theirs"))
		patch := s.patchAsControlplane()
		eventually(s.T, func() error { return patch("pod", `{"metadata": {"annotations": {"lastcall.dev/stop": "x"}}}`) })
		for _, body := range []string{
			`{"metadata": {"annotations": {"lastcall.dev/sidecars": "main"}}}`,
			`{"metadata": {"annotations": {"note": "ours"}}}`,
			`{"metadata": {"annotations": {"note": null}}}`,
			`{"metadata": {"labels": {"app": "x"}}}`,
			`{"metadata": {"finalizers": ["e2e.test/keep"]}}`,
			`{"spec": {"containers": [{"name": "main", "image": "other"}]}}`,
		} {
			contains(s.T, fmt.Sprint(patch("pod", body)), "Lastcall may change only")
		}
	})
}

// patchAsControlplane returns a function that tries a patch in a dry run.
func (s *scenario) patchAsControlplane() func(pod, body string) error {
	// kubectl reads a pod before it patches it.
	s.kubectl("create", "role", "read", "--verb=get", "--resource=pods")
	s.kubectl("create", "rolebinding", "read", "--role=read", "--serviceaccount=lastcall:controlplane")
	return func(pod, body string) error {
		_, err := cluster.Run(nil, "kubectl", "-n", s.namespace, "patch", "pod", pod, "--dry-run=server", "-p", body, asControlplane)
		return err
	}
}
