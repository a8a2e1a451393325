// Package probe talks to the admin endpoints of sidecars.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/lastcall/lastcall/proto/human"
	"github.com/lastcall/lastcall/proto/names"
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
		connection, err := dial(ctx, "tcp", strings.TrimSuffix(host, "/"))
		if err != nil {
			return err
		}
		return connection.Close()
	}
	body, err := call(ctx, http.MethodGet, address)
	if err != nil || !strings.HasSuffix(address, "/server_info") {
		return err
	}
	// Envoy answers 200 here from the start, and puts its readiness in the body.
	var envoy struct{ State string }
	if _ = json.Unmarshal(body, &envoy); envoy.State != "LIVE" {
		return fmt.Errorf("its state is %s", human.Quote(envoy.State))
	}
	return nil
}

// call uses a bare transport, so that neither HTTP_PROXY nor a redirect leads it out of the pod.
func call(ctx context.Context, method, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d", response.StatusCode)
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes)) // a quitting server may hang up
	return body, nil
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	if port, ok := strings.CutPrefix(address, names.PodIPHost+":"); ok {
		ip := os.Getenv(names.PodIPVariable)
		if ip == "" {
			return nil, errors.New(names.PodIPVariable + " is not set")
		}
		address = net.JoinHostPort(ip, port)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
