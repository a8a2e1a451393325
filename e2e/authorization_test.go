//go:build e2e

package e2e

import (
	"bufio"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os/exec"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
	"github.com/lastcall/lastcall/internal/token"
)

const killMethod = "lastcall.initd.v1.InitdService/Kill"

// localPort guards port 4290 of this machine, which the documented command uses.
var localPort sync.Mutex

func authorization(s *scenario) {
	proxy := s.mesh.Proxy()
	s.pod("target", pods.Work("main", "-until-released"))
	s.await("target", "to have a ready proxy", func(pod *corev1.Pod) bool { return pods.Status(pod, proxy).Ready })
	target := s.running("target")

	call := func(name string, headers ...string) pods.Option {
		return pods.With(corev1.Container{Name: name, Image: pods.GrpcurlImage,
			Args: append(headers, "-plaintext", net.JoinHostPort(target.Status.PodIP, "4290"), killMethod)})
	}
	bearer := func(uid string, life time.Duration) string {
		return "authorization: Bearer " + token.Sign(s.signingKeys(), token.Target{PodUID: uid, Container: proxy}, time.Now().Add(life))
	}
	s.pod("stranger", pods.Annotate(pods.Unmeshed, "true"),
		call("no-token"),
		call("other-pod", "-H", bearer("0b1c9f0e-3f0a-4c5e-9d55-0d2f6f3f7a11", time.Hour)),
		call("expired", "-H", bearer(string(target.UID), -time.Second)))
	stranger := s.await("stranger", "to end", pods.Final)
	contains(s.T, s.log(stranger, "no-token"), "Unauthenticated", "needs a token")
	contains(s.T, s.log(stranger, "other-pod"), "PermissionDenied", "another pod")
	contains(s.T, s.log(stranger, "expired"), "Unauthenticated", "expired")
	s.stillRuns(target, proxy)

	reply, err := s.manualStop(target)
	must(s.T, err)
	contains(s.T, reply, `"first": true`)
	if code := pods.Status(s.exited("target", proxy), proxy).State.Terminated.ExitCode; code != 0 {
		s.Errorf("the proxy exited %d", code)
	}
}

// manualStop runs the two commands of docs/lifecycle.md.
func (s *scenario) manualStop(pod *corev1.Pod) (string, error) {
	localPort.Lock()
	defer localPort.Unlock()
	forward := exec.CommandContext(s.Context(), "kubectl", "-n", s.namespace, "port-forward", pod.Name, "4290")
	output, err := forward.StdoutPipe()
	must(s.T, err)
	must(s.T, forward.Start())
	defer cluster.Kill(forward)
	_, err = bufio.NewReader(output).ReadString('\n')
	must(s.T, err)
	return cluster.Run(nil, "grpcurl", "-plaintext", "localhost:4290", killMethod)
}

func (s *scenario) signingKeys() []ed25519.PrivateKey {
	secret, err := kube.CoreV1().Secrets("lastcall").Get(s.Context(), "lastcall-keys", metav1.GetOptions{})
	must(s.T, err)
	block, _ := pem.Decode(secret.Data["signing-keys.pem"])
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	must(s.T, err)
	return []ed25519.PrivateKey{key.(ed25519.PrivateKey)}
}
