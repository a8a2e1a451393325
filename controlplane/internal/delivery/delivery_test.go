package delivery

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/profile"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
	"github.com/lastcall/lastcall/controlplane/internal/signing"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

var ring, _ = signing.Ring{}.Rotate()

func ourKeys() signing.Ring { return ring }

func podWith(sidecar policy.Sidecar) (*policy.Pod, policy.Container) {
	sidecar.Profile = profile.CustomProxy
	proxy := policy.Container{Name: "proxy", Sidecar: &sidecar}
	return &policy.Pod{
		Namespace: "jobs", Name: "job", UID: "uid", IP: "127.0.0.1",
		Annotations: &policy.Annotations{}, Containers: []policy.Container{{Name: "main"}, proxy},
	}, proxy
}

// annotating returns a sender, and the pods that its patches spell.
func annotating(t *testing.T) (*Sender, *[]corev1.Pod) {
	var patches []corev1.Pod
	client := fake.NewSimpleClientset()
	client.PrependReactor("patch", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		var patch corev1.Pod
		if err := json.Unmarshal(action.(clienttesting.PatchAction).GetPatch(), &patch); err != nil {
			t.Error(err)
		}
		patches = append(patches, patch)
		return true, &patch, nil
	})
	return &Sender{Keys: ourKeys, Pods: client.CoreV1()}, &patches
}

func TestNoTokenIsLeftOnAPodThatCanRunAgain(t *testing.T) {
	sender, _ := annotating(t)
	pod, proxy := podWith(policy.Sidecar{ReadsAnnotations: true})
	if !sender.CanAnnotate(pod, proxy) {
		t.Error("an ordinary pod cannot be annotated")
	}
	pod.CanRestartAll = true
	if sender.CanAnnotate(pod, proxy) {
		t.Error("the token would stop the sidecar under the workload's next run")
	}
}

func TestThePatchIsForThatVeryPod(t *testing.T) {
	sender, patches := annotating(t)
	pod, proxy := podWith(policy.Sidecar{})
	if err := sender.Annotate(t.Context(), pod, nil, []policy.Container{proxy}); err != nil {
		t.Fatal(err)
	}
	patch := (*patches)[0]
	if patch.UID != pod.UID {
		t.Errorf("the patch has the UID %q, so it would land on a new pod of that name", patch.UID)
	}
	if err := token.Verify(patch.Annotations[names.Stop], ring.Public(), targetOf(pod, proxy), time.Now()); err != nil {
		t.Error(err)
	}
}

func TestReplicasChangeTheAnnotationOnceBetweenThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, patches := annotating(t)
		pod, proxy := podWith(policy.Sidecar{})
		writes := []func(context.Context, *policy.Pod, *policy.Job, []policy.Container) error{
			sender.Annotate, sender.Reannotate, sender.Annotate, sender.Reannotate,
		}
		for _, write := range writes {
			if err := write(t.Context(), pod, nil, []policy.Container{proxy}); err != nil {
				t.Fatal(err)
			}
			pod.StopTokens = (*patches)[len(*patches)-1].Annotations[names.Stop]
		}
		if len(*patches) != 2 || (*patches)[0].Annotations[names.Stop] == pod.StopTokens {
			t.Errorf("want two patches that differ, got %v", *patches)
		}
		if err := token.Verify(pod.StopTokens, ring.Public(), targetOf(pod, proxy), time.Now()); err != nil {
			t.Error(err)
		}
	})
}

func TestAGoodTokenIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod, proxy := podWith(policy.Sidecar{})
		strangers, _ := signing.Ring{}.Rotate()
		signed := func(keys signing.Ring, container string, life time.Duration) string {
			return token.Sign(keys, token.Target{PodUID: "uid", Container: container}, time.Now().Add(life))
		}
		for name, tc := range map[string]struct {
			annotation string
			patches    int
		}{
			"from a clock that is behind": {signed(ring, "proxy", tokenWindow-20*time.Second), 0},
			"from a clock that is ahead":  {signed(ring, "proxy", 3*tokenWindow), 0},
			"beside another sidecar's":    {signed(ring, "agent", tokenWindow) + "," + signed(ring, "proxy", tokenWindow), 0},
			"about to expire":             {signed(ring, "proxy", time.Minute), 1},
			"for another sidecar":         {signed(ring, "agent", tokenWindow), 1},
			"from another key":            {signed(strangers, "proxy", tokenWindow), 1},
			"rubbish":                     {strings.Repeat(",", 1000), 1},
		} {
			sender, patches := annotating(t)
			pod.StopTokens = tc.annotation
			if err := sender.Annotate(t.Context(), pod, nil, []policy.Container{proxy}); err != nil || len(*patches) != tc.patches {
				t.Errorf("%s: %d patches, %v", name, len(*patches), err)
			}
		}
	})
}

// initd takes the token of the sidecar in podWith, and no other.
type initd struct {
	initdv1.UnimplementedInitdServiceServer
	killed bool
}

func (i *initd) admit(ctx context.Context) error {
	signed := strings.TrimPrefix(strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""), "Bearer ")
	if err := token.Verify(signed, ring.Public(), token.Target{PodUID: "uid", Container: "proxy"}, time.Now()); err != nil {
		return status.Error(codes.Unauthenticated, err.Error())
	}
	return nil
}

func (i *initd) Status(ctx context.Context, _ *initdv1.StatusRequest) (*initdv1.StatusResponse, error) {
	return &initdv1.StatusResponse{}, i.admit(ctx)
}

func (i *initd) Kill(ctx context.Context, _ *initdv1.KillRequest) (*initdv1.KillResponse, error) {
	if err := i.admit(ctx); err != nil {
		return nil, err
	}
	first := !i.killed
	i.killed = true
	return &initdv1.KillResponse{First: first}, nil
}

func TestAProbeStopsNothingAndOneCallIsTheFirst(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	initdv1.RegisterInitdServiceServer(server, &initd{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	sender := &Sender{Keys: ourKeys}
	pod, proxy := podWith(policy.Sidecar{Port: listener.Addr().(*net.TCPAddr).Port})
	if failure := sender.Probe(t.Context(), pod, proxy); failure != nil {
		t.Errorf("the probe: %v", failure)
	}
	for _, want := range []bool{true, false} {
		if first, failure := sender.Call(t.Context(), pod, nil, proxy); first != want || failure != nil {
			t.Errorf("first is %v, want %v: %v", first, want, failure)
		}
	}
	if failure := sender.TellEnded(t.Context(), pod, proxy, "main"); failure != nil {
		t.Errorf("an initd that is too old for news would be called again: %v", failure)
	}
	pod.UID = "another"
	if failure := sender.Probe(t.Context(), pod, proxy); failure == nil || failure.Reason != reason.Refused {
		t.Errorf("a probe with the wrong token: %v", failure)
	}
}

func TestAFailureNamesItsCauseAndAFixThatFits(t *testing.T) {
	for _, tc := range []struct {
		sender Sender
		initd  policy.Initd
		err    error
		reason reason.Reason
		advice string
	}{
		{Sender{}, policy.UnknownInitd, syscall.ECONNREFUSED, reason.NoInitd, "turn on the webhook"},
		{Sender{Webhook: true}, policy.UnknownInitd, syscall.ECONNREFUSED, reason.NoInitd, "the webhook missed it"},
		{Sender{Webhook: true, DryRun: true}, policy.UnknownInitd, syscall.ECONNREFUSED, reason.NoInitd, "Outside a dry run"},
		{Sender{}, policy.UnknownInitd, status.Error(codes.Unavailable, "EOF"), reason.NoInitd, "or the mesh intercepts"},
		{Sender{}, policy.UnknownInitd, context.DeadlineExceeded, reason.Unreachable, "annotation route"},
		{
			Sender{Pods: fake.NewSimpleClientset().CoreV1()}, policy.InjectedInitd, syscall.ECONNREFUSED, reason.Unreachable,
			"that port; `kubectl lastcall stop`",
		},
		{Sender{}, policy.InjectedInitd, errors.New("\x1b[2J"), reason.Unreachable, `"\x1b[2J"`},
		{Sender{}, policy.InjectedInitd, status.Error(codes.Unauthenticated, "expired"), reason.Refused, "expired"},
	} {
		_, proxy := podWith(policy.Sidecar{Initd: tc.initd})
		if got := tc.sender.explain(tc.err, "127.0.0.1:4290", proxy); got.Reason != tc.reason || !strings.Contains(got.Message, tc.advice) {
			t.Errorf("%v: got %+v, want %s and %q", tc.err, got, tc.reason, tc.advice)
		}
	}
}
