// Package delivery carries a signed stop to a sidecar: by gRPC, or through a pod annotation.
package delivery

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/client"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/token"
)

const (
	callTimeout  = time.Second
	patchTimeout = 10 * time.Second
	// A token lives for one to two windows. Within a window every replica signs the same bytes, so
	// they do not overwrite each other's annotation.
	tokenWindow = 5 * time.Minute
)

// Courier delivers stops.
type Courier struct {
	Keys func() []ed25519.PrivateKey
	// Pods is nil if the annotation route is off.
	Pods coreclient.PodsGetter
}

// Call sends Kill, and reports whether it was the first.
func (c *Courier) Call(ctx context.Context, pod *policy.Pod, sidecar policy.Container) (first bool, failure *Failure) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	signed := c.sign(pod, sidecar)
	request := &initdv1.KillRequest{Grace: durationpb.New(pod.GraceFor(sidecar)), Reason: "the workload has ended"}
	// An initd that chose its own port is the one that accepts the token.
	for _, port := range sidecar.Sidecar.Ports() {
		address := net.JoinHostPort(pod.IP, strconv.Itoa(port))
		first, err := client.Kill(ctx, address, signed, request)
		if err == nil {
			return first, nil
		}
		if next := diagnose(err, address, sidecar); failure == nil || next.Reason == Refused {
			failure = next
		}
		if ctx.Err() != nil {
			break
		}
	}
	return false, failure
}

// CanAnnotate reports whether the annotation could reach the sidecar, and reach it safely: a token
// that stayed on the pod would stop the sidecar again if a rule made the workload run again.
func (c *Courier) CanAnnotate(pod *policy.Pod, sidecar policy.Container) bool {
	return c.Pods != nil && sidecar.Sidecar.ReadsAnnotations && !pod.CanRestartAll
}

// Annotate leaves a token for each of the sidecars on the pod, unless they are there already.
func (c *Courier) Annotate(ctx context.Context, pod *policy.Pod, sidecars []policy.Container) (wrote bool, err error) {
	tokens := make([]string, len(sidecars))
	for i, sidecar := range sidecars {
		tokens[i] = c.sign(pod, sidecar)
	}
	value := strings.Join(tokens, ",")
	if value == pod.StopTokens {
		return false, nil
	}

	var patch struct {
		Metadata struct {
			UID         types.UID         `json:"uid"` // the patch fails if the name has a new owner
			Annotations map[string]string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations = pod.UID, map[string]string{names.Stop: value}
	body, _ := json.Marshal(patch) // cannot fail for this type
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	if _, err := c.Pods.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: installation.Component}); err != nil {
		return false, fmt.Errorf("writing %s: %w", names.Stop, err)
	}
	return true, nil
}

func (c *Courier) sign(pod *policy.Pod, sidecar policy.Container) string {
	expiry := time.Now().Truncate(tokenWindow).Add(2 * tokenWindow)
	return token.Sign(c.Keys(), token.Target{PodUID: string(pod.UID), Container: sidecar.Name}, expiry)
}
