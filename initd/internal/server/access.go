package server

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/internal/token"
)

// Access says who may call InitdService.
type Access struct {
	Self          token.Target
	Keys          []token.PublicKey
	TrustLoopback bool
}

// meshInbound is the source from which Istio and Kuma hand on a stranger's connection. Its IPv6
// twin, ::6, is not a loopback address in the first place.
var meshInbound = netip.AddrFrom4([4]byte{127, 0, 0, 6})

var meshInbound6 = netip.MustParseAddr("::6")

// isRelayed reports whether a call came through the pod's proxy. Linkerd's hands one on from the pod's own address.
func isRelayed(caller, local netip.Addr) bool {
	return caller == meshInbound || caller == meshInbound6 || caller == local && !caller.IsLoopback()
}

func endsOf(ctx context.Context) (caller, local netip.Addr) {
	connection, ok := peer.FromContext(ctx)
	if !ok {
		return netip.Addr{}, netip.Addr{}
	}
	return address(connection.Addr), address(connection.LocalAddr)
}

func (s *Server) admit(ctx context.Context, access Access) (caller netip.Addr, err error) {
	caller, local := endsOf(ctx)
	err = access.check(caller, local, metadata.ValueFromIncomingContext(ctx, "authorization"))
	// A token for another container is routine: it is how the controller finds the right port.
	if status.Code(err) == codes.Unauthenticated {
		s.log.Warn().Stringer("from", caller).Msg("refused a call: " + status.Convert(err).Message())
	}
	return caller, err
}

func (a Access) check(caller, local netip.Addr, authorization []string) error {
	// A token is binding even over loopback: its sender means one container and no other.
	if len(authorization) == 0 {
		if a.TrustLoopback && caller.IsLoopback() && local.IsLoopback() && caller != meshInbound {
			return nil
		}
		return status.Error(codes.Unauthenticated, "this call needs a token in `authorization: Bearer`")
	}
	scheme, credential, _ := strings.Cut(authorization[0], " ")
	switch {
	case len(authorization) > 1 || !strings.EqualFold(scheme, "Bearer"):
		return status.Error(codes.Unauthenticated, "authorization must be one Bearer token")
	case len(a.Keys) == 0:
		return status.Error(codes.Unauthenticated, "this initd holds no public key: set INITD_PUBLIC_KEYS")
	case a.Self.PodUID == "" || a.Self.Container == "":
		return status.Error(codes.Unauthenticated, "this initd cannot tell where it runs: set INITD_POD_UID and INITD_CONTAINER")
	}
	err := token.Verify(strings.TrimSpace(credential), a.Keys, a.Self, time.Now())
	switch {
	case errors.Is(err, token.ErrWrongTarget):
		return status.Error(codes.PermissionDenied, err.Error())
	case err != nil:
		return status.Error(codes.Unauthenticated, err.Error())
	}
	return nil
}

func address(addr net.Addr) netip.Addr {
	tcp, ok := addr.(*net.TCPAddr)
	if !ok {
		return netip.Addr{}
	}
	return tcp.AddrPort().Addr().Unmap()
}
