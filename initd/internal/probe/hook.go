package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/launch"
	"github.com/lastcall/lastcall/internal/version"
)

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
