//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

func secretField(field string) (string, error) {
	return cluster.Run(nil, "kubectl", "-n", "lastcall", "get", "secret", "lastcall-keys", "-o",
		"go-template={{index .data \""+field+"\"}}")
}

func signingKeys(t *testing.T) string {
	t.Helper()
	keys, err := secretField("signing-keys.pem")
	must(t, err)
	return keys
}

func awaitSigningKeys(t *testing.T, want string) {
	t.Helper()
	eventually(t, func() error {
		got, err := secretField("signing-keys.pem")
		if err == nil && got != want {
			return errors.New("the Secret holds other keys")
		}
		return err
	})
}

// admitWithoutPause keeps the webhook busy until the returned function is called, and fails the test
// if a single pod is refused or left without initd.
func (s *scenario) admitWithoutPause() (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var group sync.WaitGroup
	group.Go(func() {
		for count := 0; ctx.Err() == nil; count++ {
			pod, err := kube.Admit(s.Context(), s.namespace, s.spec("load", s.work("main", "")))
			if err != nil || !strings.Contains(pod.Spec.String(), "lastcall-install") {
				s.Errorf("admission %d failed: %v", count, err)
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	return func() { cancel(); group.Wait() }
}

func TestKeys(t *testing.T) {
	install(t, "webhook.failurePolicy=Fail", "webhook.certificateLifetime=20s")

	t.Run("rotation under load strands nothing", func(t *testing.T) {
		s := injectedIstio.newScenario(t)
		s.job("before", s.work("main", "-until-released"))
		s.running("before")
		defer s.admitWithoutPause()()

		// Once two new certificates have been issued, the first of them has been served.
		seen := map[string]bool{}
		for i := range 3 {
			s.job(fmt.Sprint("during-", i), s.work("main", "-for=1s"))
			s.lastcall("keys", "rotate").succeeds()
			eventually(t, func() error {
				certificate, err := secretField("webhook.pem")
				if err == nil && seen[certificate] {
					return errors.New("the certificate was not renewed")
				}
				seen[certificate] = true
				return err
			})
		}
		s.release("before")
		for _, name := range []string{"before", "during-0", "during-1", "during-2"} {
			s.succeeds(name)
		}
	})

	t.Run("a retired key is refused, with a Warning", func(t *testing.T) {
		s := injectedIstio.newScenario(t)
		s.job("job", s.work("main", "-until-released"), pods.Annotate("lastcall.dev/grace", "1"))
		pod := s.running("job")
		for _, line := range strings.Split(strings.TrimSpace(s.lastcall("keys", "rotate").succeeds()), "\n")[2:] {
			s.lastcall("keys", "retire", strings.Fields(line)[0]).succeeds()
		}
		s.release("job")
		contains(t, s.event(pod, "Refused").Message, "not signed by a key that this initd holds")
		s.lastcall("stop", "job/job").succeeds()
		s.succeeds("job")
	})
}

func TestTheSecret(t *testing.T) {
	install(t)
	s := injectedIstio.newScenario(t)
	original := signingKeys(t)

	t.Log("damaged, it is left as it is, and running replicas go on")
	run(t, "kubectl", "-n", "lastcall", "patch", "secret", "lastcall-keys", "-p", `{"stringData": {"signing-keys.pem": "rubbish"}}`)
	s.lastcall("check").fails(3, "1 check failed").printed("FAIL  keys", "is damaged", "fix: restore")
	s.job("damaged", s.work("main", ""))
	s.succeeds("damaged")
	contains(t, run(t, "kubectl", "-n", "lastcall", "logs", "deployment/controlplane"), "is damaged")
	awaitSigningKeys(t, "cnViYmlzaA==")

	t.Log("deleted, it is restored from memory")
	run(t, "kubectl", "-n", "lastcall", "delete", "secret", "lastcall-keys", "--wait=false")
	awaitSigningKeys(t, original)

	t.Log("deleted with no replica up, it is made anew, and replicas that start together agree on it")
	must(t, kube.Scale(t.Context(), 0))
	run(t, "kubectl", "-n", "lastcall", "delete", "secret", "lastcall-keys")
	must(t, kube.Scale(t.Context(), 4))
	must(t, kube.AwaitInjection(t.Context(), "default"))
	contains(t, run(t, "kubectl", "-n", "lastcall", "logs", "-l", "app.kubernetes.io/name=lastcall"), "a signing key is gone")
	public := strings.Fields(s.lastcall("keys").succeeds())
	if len(public) != 5 { // three words of heading, an ID and a key
		t.Fatalf("want one key: %q", public)
	}
	for range 20 {
		pod, err := kube.Admit(t.Context(), s.namespace, s.spec("trial", s.work("main", "")))
		must(t, err)
		contains(t, pod.Spec.String(), "--public-keys="+public[4]+" ")
	}
	s.job("fresh", s.work("main", ""))
	s.succeeds("fresh")
	must(t, kube.Scale(t.Context(), 2))
}
