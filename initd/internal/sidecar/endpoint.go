package sidecar

import (
	"github.com/lastcall/lastcall/initd/internal/identity"
	"github.com/lastcall/lastcall/initd/internal/server"
	"github.com/lastcall/lastcall/initd/internal/supervisor"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/token"
)

func (s *sidecar) History() supervisor.History { return s.child.History() }
func (s *sidecar) CarriesTraffic() bool        { return s.config.CarriesTraffic }
func (s *sidecar) HoldsOthers() bool           { return s.gate.Holds() }

func (s *sidecar) access() server.Access {
	keys, err := token.ParseKeys(s.config.PublicKeys)
	if err != nil {
		s.log.Error().Err(err).Msg("ignoring a bad key in --public-keys")
	}
	if !s.ownsLoopback() {
		// It is shared with the whole node: neither callers nor quit URLs are surely ours.
		s.config.TrustLoopback, s.config.QuitURL = false, ""
	}
	self := identity.Complete(token.Target{PodUID: s.config.PodUID, Container: s.config.Container})
	return server.Access{Self: self, Keys: keys, TrustLoopback: s.config.TrustLoopback}
}

func (s *sidecar) ownsLoopback() bool {
	network := identity.FindNetwork()
	if network != identity.UnknownNetwork {
		return network == identity.OwnNetwork
	}
	if !s.config.OwnNetwork && s.config.TrustLoopback {
		s.log.Warn().Msg("/etc/hosts does not say whether this pod is on the host network, so calls over loopback need a token " +
			"and no quit URL is used; if it is not, set INITD_OWN_NETWORK=true")
	}
	return s.config.OwnNetwork
}

func (s *sidecar) serve(access server.Access) *server.Server {
	ports := names.PortsFrom(s.config.FirstPort)
	if s.config.Port != 0 {
		ports = []int{s.config.Port}
	}
	endpoint := server.New(s, access, s.log)
	if err := endpoint.Listen(s.config.Host, ports); err != nil {
		s.log.Error().Err(err).Msg("cannot listen; the sidecar runs on without a gRPC endpoint")
	}
	return endpoint
}
