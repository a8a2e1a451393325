// Package probe runs the probes and hooks of containers, and talks to the admin endpoints of sidecars.
package probe

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

const (
	quitTimeout  = time.Second
	readyTimeout = 5 * time.Second
	maxBodyBytes = 1 << 20
)

// Quit posts to a quit URL, and fails unless it answers 2xx promptly.
func Quit(address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), quitTimeout)
	defer cancel()
	_, err := call(ctx, http.MethodPost, address)
	return err
}

// Ready fails unless an http URL answers 2xx, or a tcp URL accepts a connection.
func Ready(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	if host, ok := strings.CutPrefix(address, "tcp://"); ok {
		return connect(ctx, strings.TrimSuffix(host, "/"))
	}
	body, err := call(ctx, http.MethodGet, address)
	if err != nil {
		return err
	}
	return checkEnvoy(address, body)
}

// Poll repeats attempt until it passes. If ctx ends first it returns the last real cause, which
// says more than the deadline does.
func Poll(ctx context.Context, pause time.Duration, attempt func() error) (cause error) {
	for {
		err := attempt()
		if err == nil {
			return nil
		}
		if deadline, bounded := ctx.Deadline(); cause == nil || !bounded || time.Now().Before(deadline) {
			cause = err
		}
		select {
		case <-ctx.Done():
			return cause
		case <-time.After(pause):
		}
	}
}

// checkEnvoy is for /server_info, where Envoy answers 200 from the start and puts its readiness in the body.
func checkEnvoy(address string, body []byte) error {
	if !strings.HasSuffix(address, "/server_info") {
		return nil
	}
	var envoy struct{ State string }
	_ = json.Unmarshal(body, &envoy)
	if envoy.State != "LIVE" {
		return fmt.Errorf("its state is %s", human.Quote(envoy.State))
	}
	return nil
}

func call(ctx context.Context, method, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := exchange(request, nil)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, badStatus(response.StatusCode)
	}
	return response.body, nil
}

type badStatus int

func (s badStatus) Error() string { return fmt.Sprintf("it answered %d", int(s)) }

// reply is a response whose body has been read.
type reply struct {
	*http.Response
	body []byte
}

// exchange uses a bare transport, so that neither HTTP_PROXY nor a redirect leads it out of the pod.
func exchange(request *http.Request, security *tls.Config) (reply, error) {
	transport := &http.Transport{DialContext: dial, TLSClientConfig: security, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes)) // a quitting server may hang up
	return reply{response, body}, nil
}

// Loopback is what localhost stands for. We never look that name up, because the kubelet empties /etc/hosts
// for a moment whenever it starts a container, and the lookup would then go to DNS.
var Loopback = []string{"127.0.0.1", "::1"}

func connect(ctx context.Context, address string) error {
	connection, err := dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return connection.Close()
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if port, ok := strings.CutPrefix(address, "localhost:"); ok {
		return dialLoopback(ctx, network, port)
	}
	address, err := resolvePodIP(address)
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// dialLoopback returns the error for the first address, as net.Dial does.
func dialLoopback(ctx context.Context, network, port string) (net.Conn, error) {
	var failures []error
	for _, host := range Loopback {
		connection, err := new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(host, port))
		if err == nil {
			return connection, nil
		}
		failures = append(failures, err)
	}
	return nil, failures[0]
}

// resolvePodIP returns any other host and port as they are.
func resolvePodIP(address string) (string, error) {
	port, ok := strings.CutPrefix(address, names.PodIPHost+":")
	if !ok {
		return address, nil
	}
	ip := os.Getenv(names.PodIPVariable)
	if ip == "" {
		return "", errors.New(names.PodIPVariable + " is not set")
	}
	return net.JoinHostPort(ip, port), nil
}
