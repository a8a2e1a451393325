// Package delivery carries a signed stop to a sidecar: by gRPC, or through a pod annotation.
package delivery

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/kubeapi"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/internal/client"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const (
	callTimeout = time.Second
	// A token lives for one to two windows. Within a window every replica signs the same bytes.
	tokenWindow = 5 * time.Minute
	// renewBefore leaves the kubelet time to show initd the new token before the old one expires.
	renewBefore = 2 * time.Minute
)

// Sender delivers stops.
type Sender struct {
	Keys func() signing.Ring
	// Pods is nil if the annotation route is off.
	Pods coreclient.PodsGetter
	// Webhook and DryRun say how the installation runs, so that a failure can give advice that fits.
	Webhook, DryRun bool
}

// KillRequest builds the request. The Job is nil if it cannot be read, and zero for a pod that has none.
func KillRequest(pod *policy.Pod, job *policy.Job, sidecar policy.Container, why string) *initdv1.KillRequest {
	return &initdv1.KillRequest{
		Grace: durationpb.New(pod.GraceFor(sidecar)), Reason: why, WorkloadExitCode: uint32(pod.ExitCodeFor(sidecar, job)),
	}
}

// Call sends Kill, and reports whether it was the first.
func (s *Sender) Call(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecar policy.Container) (first bool, failure *Failure) {
	request := KillRequest(pod, job, sidecar, "the workload has ended")
	failure = s.send(ctx, pod, sidecar, targetOf(pod, sidecar), func(ctx context.Context, address, signed string) (err error) {
		first, err = client.Kill(ctx, address, signed, request)
		return err
	})
	return first, failure
}

// Probe fails wherever Call would, but stops nothing.
func (s *Sender) Probe(ctx context.Context, pod *policy.Pod, sidecar policy.Container) *Failure {
	return s.send(ctx, pod, sidecar, targetOf(pod, sidecar), func(ctx context.Context, address, signed string) error {
		_, err := client.StatusWithToken(ctx, address, signed)
		return err
	})
}

// TellEnded tells a sidecar's initd that another container has gone.
func (s *Sender) TellEnded(ctx context.Context, pod *policy.Pod, sidecar policy.Container, ended string) *Failure {
	return s.send(ctx, pod, sidecar, targetOf(pod, sidecar).EndOf(ended), func(ctx context.Context, address, signed string) error {
		return unlessUnimplemented(client.ContainerEnded(ctx, address, signed, ended))
	})
}

// TellDeleted tells a sidecar's initd that the pod is being deleted.
func (s *Sender) TellDeleted(ctx context.Context, pod *policy.Pod, sidecar policy.Container) *Failure {
	return s.send(ctx, pod, sidecar, targetOf(pod, sidecar).EndOf(""), func(ctx context.Context, address, signed string) error {
		return unlessUnimplemented(client.PodDeleted(ctx, address, signed))
	})
}

// unlessUnimplemented drops the error of an initd that lacks the call, as one in a swapped image may. It would ignore the notice.
func unlessUnimplemented(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return nil
	}
	return err
}

type sendFunc func(ctx context.Context, address, signed string) error

// send tries each port. An initd that chose its own is the one that accepts the token.
func (s *Sender) send(
	ctx context.Context, pod *policy.Pod, sidecar policy.Container, target token.Target, try sendFunc,
) (failure *Failure) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	signed := token.Sign(s.Keys(), target, tokenExpiry())
	for _, port := range sidecar.Sidecar.Ports() {
		address := net.JoinHostPort(pod.IP, strconv.Itoa(port))
		err := try(ctx, address, signed)
		if err == nil {
			return nil
		}
		if next := s.explain(err, address, sidecar); failure == nil || next.Reason == reason.Refused {
			failure = next
		}
		if ctx.Err() != nil {
			break
		}
	}
	return failure
}

// CanAnnotate reports whether the annotation could reach the sidecar, and reach it safely: a token
// that stayed on the pod would stop the sidecar again if a rule made the workload run again.
func (s *Sender) CanAnnotate(pod *policy.Pod, sidecar policy.Container) bool {
	return s.Pods != nil && sidecar.Sidecar.ReadsAnnotations && !pod.CanRestartAll
}

// Annotate leaves a token for each of the sidecars on the pod, unless each has one that is still good.
func (s *Sender) Annotate(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecars []policy.Container) error {
	// Any good token will do. If it had to be the one that we would sign, replicas whose clocks differ would overwrite each other's.
	lacksToken := func(sidecar policy.Container) bool { return !s.hasToken(pod, sidecar) }
	if !slices.ContainsFunc(sidecars, lacksToken) {
		return nil
	}
	return s.writeTokens(ctx, pod, job, sidecars, tokenExpiry())
}

// Reannotate changes the tokens that Annotate left, so that the kubelet refreshes the pod's volumes once more.
func (s *Sender) Reannotate(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecars []policy.Container) error {
	return s.writeTokens(ctx, pod, job, sidecars, tokenExpiry().Add(time.Second))
}

func (s *Sender) writeTokens(ctx context.Context, pod *policy.Pod, job *policy.Job, sidecars []policy.Container, expiry time.Time) error {
	var tokens, exitCodes []string
	for _, sidecar := range sidecars {
		tokens = append(tokens, token.Sign(s.Keys(), targetOf(pod, sidecar), expiry))
		if code := pod.ExitCodeFor(sidecar, job); code != 0 {
			exitCodes = append(exitCodes, fmt.Sprintf("%s=%d", sidecar.Name, code))
		}
	}
	value := strings.Join(append(tokens, exitCodes...), ",")
	if value == pod.StopTokens {
		return nil
	}

	patch := kubeapi.PodPatch{Metadata: metav1.ObjectMeta{UID: pod.UID, Annotations: map[string]string{names.Stop: value}}}
	if err := patch.Send(ctx, s.Pods.Pods(pod.Namespace), pod.Name); err != nil {
		return fmt.Errorf("writing %s: %w", names.Stop, err)
	}
	return nil
}

func (s *Sender) hasToken(pod *policy.Pod, sidecar policy.Container) bool {
	keys := s.Keys().Public()
	// Anyone who can edit the pod can write this, so it gets no more checks than it could hold tokens of ours.
	for _, candidate := range strings.SplitN(pod.StopTokens, ",", len(pod.Containers)) {
		if token.Verify(candidate, keys, targetOf(pod, sidecar), time.Now().Add(renewBefore)) == nil {
			return true
		}
	}
	return false
}

func targetOf(pod *policy.Pod, sidecar policy.Container) token.Target {
	return token.Target{PodUID: string(pod.UID), Container: sidecar.Name}
}

func tokenExpiry() time.Time { return time.Now().Truncate(tokenWindow).Add(2 * tokenWindow) }
