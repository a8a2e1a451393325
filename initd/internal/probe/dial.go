package probe

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"

	"github.com/lastcall/lastcall/internal/names"
)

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
