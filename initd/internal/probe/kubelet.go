package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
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

// RunHook runs a preStop hook as the kubelet would. The zero Hook does nothing.
func RunHook(ctx context.Context, hook launch.Hook, run Runner) error {
	switch {
	case hook.Exec != nil:
		return run(ctx, hook.Exec.Command)
	case hook.HTTPGet != nil:
		return callHook(ctx, hook.HTTPGet)
	case hook.Sleep != nil:
		select {
		case <-time.After(time.Duration(hook.Sleep.Seconds) * time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// callHook goes on to the next address only if nothing listens, so that the hook never runs twice.
func callHook(ctx context.Context, hook *launch.HTTPHook) (err error) {
	target, err := url.Parse(hook.Path)
	if err != nil {
		target = &url.URL{Path: hook.Path}
	}
	target.Scheme = strings.ToLower(cmp.Or(hook.Scheme, "http"))
	headers := http.Header{}
	for _, header := range hook.Headers {
		headers.Add(header.Name, header.Value)
	}
	if headers.Get("User-Agent") == "" {
		headers.Set("User-Agent", "kube-lifecycle/initd-"+version.Version)
	}

	for _, host := range hookHosts(hook.Host) {
		target.Host = net.JoinHostPort(host, strconv.Itoa(int(hook.Port)))
		err = getOnce(ctx, *target, headers)
		if failed, ok := errors.AsType[*net.OpError](err); !ok || failed.Op != "dial" {
			break
		}
	}
	return err
}

// getOnce follows the kubelet in taking any status for success, and in falling back on plain HTTP.
func getOnce(ctx context.Context, target url.URL, headers http.Header) error {
	err := probeHTTP(ctx, &target, headers)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		target.Scheme, headers = "http", headers.Clone()
		headers.Del("Authorization")
		err = probeHTTP(ctx, &target, headers)
	}
	if _, answered := errors.AsType[badStatus](err); answered {
		return nil
	}
	return err
}

// hookHosts puts localhost before the kubelet's choice of the pod's IP, because a mesh may intercept that address.
func hookHosts(given string) []string {
	if given != "" {
		return []string{given}
	}
	hosts := []string{"localhost"}
	addresses, _ := net.InterfaceAddrs() // at worst only localhost is tried
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			hosts = append(hosts, network.IP.String())
		}
	}
	return hosts
}
