package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/proto/client"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
	"github.com/lastcall/lastcall/proto/names"
)

// exitPatience is how long, beyond the grace, an exit may take to show in the API.
const exitPatience = 30 * time.Second

func (a *app) stopCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "stop (POD | job/NAME)...",
		Short: "Stop a pod's sidecars by hand, through port-forward",
		Example: `  # End a pod that keep-on-failure kept for debugging
  kubectl lastcall stop job/migrate

  # Stop the sidecars although the workload still runs
  kubectl lastcall stop migrate-x7k2p --force`,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: a.completePods,
		RunE:              func(command *cobra.Command, args []string) error { return a.stop(command.Context(), args, force) },
	}
	command.Flags().BoolVar(&force, "force", false, "Stop them even if the workload may still need them")
	return command
}

func (a *app) stop(ctx context.Context, args []string, force bool) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	var pods []*policy.Pod
	if err := (&selection{names: args}).each(ctx, c, func(pod *corev1.Pod) { pods = append(pods, c.summarize(ctx, pod)) }); err != nil {
		return err
	}
	// Check every pod first, so that a refusal leaves nothing half done.
	for _, pod := range pods {
		if err := mayStop(*pod, force); err != nil {
			return err
		}
	}
	stopped := 0
	for _, pod := range pods {
		for _, sidecar := range pod.RunningSidecars() {
			if err := c.kill(ctx, pod, sidecar); err != nil {
				return fmt.Errorf("pod/%s: %w", pod.Name, err)
			}
			outcome, err := c.awaitExit(ctx, pod, sidecar, pod.GraceFor(sidecar)+exitPatience, nil)
			if err != nil {
				return fmt.Errorf("pod/%s: %w", pod.Name, err)
			}
			fmt.Fprintf(a.Out, "pod/%s: %s %s\n", pod.Name, sidecar.Name, outcome)
			stopped++
		}
	}
	if stopped == 0 {
		fmt.Fprintln(a.ErrOut, "No sidecar is running.")
	}
	return nil
}

// mayStop applies the safety rule, but not the settings that only make the controller hold back.
func mayStop(pod policy.Pod, force bool) error {
	if len(pod.Sidecars()) == 0 {
		return fmt.Errorf("pod/%s has no sidecar that Lastcall can stop; unless it is native, name it in the annotation %s", pod.Name, names.Sidecars)
	}
	pod.Annotations.Disabled, pod.Annotations.KeepOnFailure, pod.Annotations.Linger, pod.Deleting = false, false, 0, false
	pod.Manager = nil
	if verdict := policy.Decide(&pod, time.Now()); !force && !verdict.WorkloadHasEnded() && verdict.Reason != policy.Finished {
		return finding(fmt.Sprintf("pod/%s may still need its sidecars (%s); use --force to stop them anyway", pod.Name, verdict))
	}
	return nil
}

// kill asks each initd who it is first, because a port-forward finds a pod by its name alone.
func (c *cluster) kill(ctx context.Context, pod *policy.Pod, sidecar policy.Container) error {
	for _, port := range sidecar.Sidecar.Ports() {
		var killed bool
		err := c.forward(ctx, pod, port, func(ctx context.Context, address string) error {
			who, err := client.Status(ctx, address)
			switch {
			case status.Code(err) == codes.Unauthenticated:
				return fmt.Errorf("initd in %s does not trust port-forward, as on the host network; delete the pod instead", sidecar.Name)
			case err != nil, who.GetContainer() != sidecar.Name, who.GetPodUid() != string(pod.UID):
				return nil //nolint:nilerr // it may be on the next port
			}
			_, err = client.Kill(ctx, address, "", &initdv1.KillRequest{Grace: durationpb.New(pod.GraceFor(sidecar)), Reason: "kubectl lastcall stop"})
			killed = err == nil
			return err
		})
		if err != nil || killed {
			return err
		}
	}
	return fmt.Errorf("no initd in %s; use `kubectl lastcall rescue %s`", sidecar.Name, pod.Name)
}

// forward calls use with a local address that leads to one port of the pod.
func (c *cluster) forward(ctx context.Context, pod *policy.Pod, port int, use func(ctx context.Context, address string) error) error {
	url := c.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialer(url, c.config)
	if err != nil {
		return err
	}
	dialer := portforward.NewFallbackDialer(websocket, spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url),
		func(error) bool { return true })

	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", port)}, ctx.Done(), ready, io.Discard, io.Discard)
	if err != nil {
		return err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return cmp.Or(err, ctx.Err())
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return err
	}
	return use(ctx, fmt.Sprintf("127.0.0.1:%d", ports[0].Local))
}
