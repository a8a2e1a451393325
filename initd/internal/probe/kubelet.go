package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/version"
)

// maxRedirects is the kubelet's.
const maxRedirects = 10

// Runner runs a command in this container, and fails unless it exits 0.
type Runner func(ctx context.Context, command []string) error

// LikeKubelet runs a probe once, and passes whatever the kubelet would pass.
func LikeKubelet(ctx context.Context, probe launch.Probe, run Runner) error {
	timeout := max(readyTimeout, time.Duration(probe.TimeoutSeconds)*time.Second)
	if len(probe.Exec) > 0 {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return run(ctx, probe.Exec)
	}
	var failures []error
	for _, address := range probe.URLs {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		err := probeURL(ctx, address, probe)
		cancel()
		if err == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", address, err))
	}
	return errors.Join(failures...)
}

func probeURL(ctx context.Context, address string, probe launch.Probe) error {
	target, err := url.Parse(address)
	if err != nil {
		return err
	}
	// Replaced here and not in dial, because a server may check the Host header or redirect by it.
	target.Host, err = resolvePodIP(target.Host)
	if err != nil {
		return err
	}
	switch target.Scheme {
	case "tcp":
		return connect(ctx, target.Host)
	case "grpc":
		return probeGRPC(ctx, target.Host, probe.Service)
	}
	return probeHTTP(ctx, target, probe.Headers)
}

// probeHTTP follows redirects within the host, trusts any certificate, and takes 200 to 399.
func probeHTTP(ctx context.Context, target *url.URL, headers http.Header) error {
	for range maxRedirects {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
		if err != nil {
			return err
		}
		request.Header = withKubeletDefaults(headers)
		request.Host = headers.Get("Host")
		response, err := exchange(request, &tls.Config{InsecureSkipVerify: true})
		if err != nil {
			return err
		}
		if response.StatusCode < http.StatusOK || response.StatusCode >= http.StatusBadRequest {
			return badStatus(response.StatusCode)
		}
		next, err := response.Location()
		if response.StatusCode < http.StatusMultipleChoices || err != nil || next.Hostname() != target.Hostname() {
			return checkEnvoy(target.Path, response.body)
		}
		target = next
	}
	return fmt.Errorf("it redirected %d times", maxRedirects)
}

func withKubeletDefaults(given http.Header) http.Header {
	headers := http.Header{"User-Agent": {"kube-probe/initd-" + version.Version}, "Accept": {"*/*"}}
	maps.Copy(headers, given)
	if headers.Get("Accept") == "" {
		headers.Del("Accept")
	}
	return headers
}

func probeGRPC(ctx context.Context, address, service string) error {
	connection, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return dial(ctx, "tcp", address) }))
	if err != nil {
		return err
	}
	defer connection.Close()
	response, err := healthv1.NewHealthClient(connection).Check(ctx, &healthv1.HealthCheckRequest{Service: service})
	if err == nil && response.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		return fmt.Errorf("its status is %s", response.GetStatus())
	}
	return err
}
