// Package client calls initd.
package client

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// maxReplyBytes is small because whatever listens on a pod's port writes the reply.
const maxReplyBytes = 16 << 10

// Kill asks the initd at address to stop its sidecar. The token may be empty over loopback.
// An error is a *net.OpError if nothing took the connection, and a gRPC status otherwise.
func Kill(ctx context.Context, address, token string, request *initdv1.KillRequest) (first bool, err error) {
	ctx = withToken(ctx, token)
	err = call(ctx, address, func(initd initdv1.InitdServiceClient) error {
		response, err := initd.Kill(ctx, request)
		first = response.GetFirst()
		return err
	})
	return first, err
}

// ContainerEnded tells the initd at address that another container has ended. See token.Target.EndOf.
func ContainerEnded(ctx context.Context, address, token, container string) error {
	ctx = withToken(ctx, token)
	return call(ctx, address, func(initd initdv1.InitdServiceClient) error {
		_, err := initd.ContainerEnded(ctx, &initdv1.ContainerEndedRequest{Container: container})
		return err
	})
}

// PodDeleted tells the initd at address that its pod is being deleted. Its token is that for the end of a container with no name.
func PodDeleted(ctx context.Context, address, token string) error {
	ctx = withToken(ctx, token)
	return call(ctx, address, func(initd initdv1.InitdServiceClient) error {
		_, err := initd.PodDeleted(ctx, &initdv1.PodDeletedRequest{})
		return err
	})
}

// Status describes the initd at a loopback address.
func Status(ctx context.Context, address string) (*initdv1.StatusResponse, error) {
	return StatusWithToken(ctx, address, "")
}

// StatusWithToken describes the initd at any address. It takes the same token as Kill.
func StatusWithToken(ctx context.Context, address, token string) (response *initdv1.StatusResponse, err error) {
	ctx = withToken(ctx, token)
	err = call(ctx, address, func(initd initdv1.InitdServiceClient) (err error) {
		response, err = initd.Status(ctx, &initdv1.StatusRequest{})
		return err
	})
	return response, err
}

func withToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
}

// call dials before it involves gRPC. A pod that does not answer then costs only a socket, the
// error keeps its cause, and HTTPS_PROXY cannot divert the call.
func call(ctx context.Context, address string, use func(initdv1.InitdServiceClient) error) error {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer socket.Close()
	connection, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return socket, nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
		grpc.WithMaxHeaderListSize(maxReplyBytes),
		grpc.WithReadBufferSize(1<<10),
		grpc.WithWriteBufferSize(2<<10),
		grpc.WithIdleTimeout(0),
	)
	if err != nil {
		return err
	}
	defer connection.Close()
	return use(initdv1.NewInitdServiceClient(connection))
}
