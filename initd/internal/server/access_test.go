package server

import (
	"crypto/ed25519"
	"net/netip"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/internal/token"
)

func TestAccess(t *testing.T) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	self := token.Target{PodUID: "uid", Container: "proxy"}
	bearer := func(target token.Target, life time.Duration) []string {
		return []string{"Bearer " + token.Sign([]ed25519.PrivateKey{key}, target, time.Now().Add(life))}
	}
	valid, foreign := bearer(self, time.Minute), bearer(token.Target{PodUID: "other", Container: "proxy"}, time.Minute)
	usual := Access{Self: self, Keys: []token.PublicKey{token.Public(key)}, TrustLoopback: true}

	for name, tc := range map[string]struct {
		access        Access
		caller, local string
		authorization []string
		want          codes.Code
	}{
		"port-forward":                 {usual, "127.0.0.1", "127.0.0.1", nil, codes.OK},
		"port-forward over IPv6":       {usual, "::1", "::1", nil, codes.OK},
		"loopback not trusted":         {Access{Self: self}, "127.0.0.1", "127.0.0.1", nil, codes.Unauthenticated},
		"through Istio":                {usual, "127.0.0.6", "127.0.0.1", nil, codes.Unauthenticated},
		"through Istio over IPv6":      {usual, "::6", "::1", nil, codes.Unauthenticated},
		"from loopback to the pod IP":  {usual, "127.0.0.1", "192.0.2.7", nil, codes.Unauthenticated},
		"routed to loopback":           {usual, "192.0.2.1", "127.0.0.1", nil, codes.Unauthenticated},
		"token":                        {usual, "192.0.2.1", "192.0.2.7", valid, codes.OK},
		"expired token":                {usual, "192.0.2.1", "192.0.2.7", bearer(self, -time.Second), codes.Unauthenticated},
		"another pod's token":          {usual, "192.0.2.1", "192.0.2.7", foreign, codes.PermissionDenied},
		"the same over loopback":       {usual, "127.0.0.1", "127.0.0.1", foreign, codes.PermissionDenied},
		"another scheme":               {usual, "192.0.2.1", "192.0.2.7", []string{"Basic eDp5"}, codes.Unauthenticated},
		"no keys":                      {Access{Self: self}, "192.0.2.1", "192.0.2.7", valid, codes.Unauthenticated},
		"initd does not know its name": {Access{Keys: usual.Keys}, "192.0.2.1", "192.0.2.7", valid, codes.Unauthenticated},
	} {
		err := tc.access.check(netip.MustParseAddr(tc.caller), netip.MustParseAddr(tc.local), tc.authorization)
		if status.Code(err) != tc.want {
			t.Errorf("%s: got %v, want %v", name, err, tc.want)
		}
	}
}

func TestWhichCallsCameThroughTheProxy(t *testing.T) {
	for _, tc := range []struct {
		caller, local string
		want          bool
	}{
		{"127.0.0.6", "10.0.0.1", true}, {"::6", "fd00::1", true}, {"10.0.0.1", "10.0.0.1", true},
		{"10.0.0.2", "10.0.0.1", false}, {"127.0.0.1", "127.0.0.1", false},
	} {
		if got := isRelayed(netip.MustParseAddr(tc.caller), netip.MustParseAddr(tc.local)); got != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}
