package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/lastcall/lastcall/controlplane/internal/delivery"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/internal/client"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// ErrNoInitd means that every port was tried.
var ErrNoInitd = errors.New("no initd")

// AskInitd returns the status of a sidecar's initd, through port-forward.
func (c *Cluster) AskInitd(ctx context.Context, pod *policy.Pod, sidecar policy.Container) (*initdv1.StatusResponse, error) {
	return c.reachInitd(ctx, pod, sidecar, nil)
}

// KillInitd asks a sidecar's initd to stop it, through port-forward.
func (c *Cluster) KillInitd(ctx context.Context, pod *policy.Pod, sidecar policy.Container, why string) error {
	job := &policy.Job{}
	if pod.WorkHasFailed() && pod.Job() != "" {
		job, _ = c.ReadJob(ctx, pod.Namespace, pod.Job(), false) // without it, initd exits 0
	}
	_, err := c.reachInitd(ctx, pod, sidecar, delivery.KillRequest(pod, job, sidecar, why))
	return err
}

// reachInitd asks each initd who it is before it sends kill, because a port-forward finds a pod by its name alone.
func (c *Cluster) reachInitd(
	ctx context.Context, pod *policy.Pod, sidecar policy.Container, kill *initdv1.KillRequest,
) (found *initdv1.StatusResponse, err error) {
	for _, port := range sidecar.Sidecar.Ports() {
		err = c.forward(ctx, pod, port, func(ctx context.Context, address string) error {
			who, err := client.Status(ctx, address)
			if status.Code(err) == codes.Unauthenticated {
				return fmt.Errorf("initd in %s does not trust port-forward, as on the host network; delete the pod instead", sidecar.Name)
			}
			if who.GetContainer() != sidecar.Name || who.GetPodUid() != string(pod.UID) {
				return nil // it may be on the next port
			}
			found = who
			if kill != nil {
				_, err = client.Kill(ctx, address, "", kill)
			}
			return err
		})
		if err != nil || found != nil {
			return found, err
		}
	}
	return nil, fmt.Errorf("%w in %s", ErrNoInitd, sidecar.Name)
}

// forward calls use with a local address that leads to one port of the pod.
func (c *Cluster) forward(ctx context.Context, pod *policy.Pod, port int, use func(ctx context.Context, address string) error) error {
	url := c.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	transport, upgrader, err := spdy.RoundTripperFor(c.server)
	if err != nil {
		return err
	}
	websocket, err := portforward.NewSPDYOverWebsocketDialer(url, c.server)
	if err != nil {
		return err
	}
	dialer := portforward.NewFallbackDialer(websocket, spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url),
		func(error) bool { return true })

	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{fmt.Sprintf("0:%d", port)}, ctx.Done(),
		ready, io.Discard, io.Discard)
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
