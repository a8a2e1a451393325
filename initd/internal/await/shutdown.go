package await

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/proto/client"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
	"github.com/lastcall/lastcall/proto/names"
)

const (
	callTimeout = 2 * time.Second
	// orderPatience bounds the wait for the other sidecars. Then the proxy stops all the same.
	orderPatience = names.DefaultGrace + 5*time.Second
)

// stopSidecars stops every sidecar that it can find, those that carry traffic last.
func (c *config) stopSidecars(log zerolog.Logger) {
	report := func(sidecar string, err error) {
		if err != nil {
			log.Warn().Err(err).Str("sidecar", sidecar).Msg("could not stop a sidecar")
		} else {
			log.Info().Str("sidecar", sidecar).Msg("asked a sidecar to stop")
		}
	}
	proxies, others := findInitds()
	for _, url := range c.quitURLs {
		report(url, probe.Quit(url))
	}
	for _, address := range others {
		report(address, kill(address))
	}
	if len(proxies) > 0 || c.proxyQuitURL != "" {
		for deadline := time.Now().Add(orderPatience); slices.ContainsFunc(others, answers) && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
	}
	for _, address := range proxies {
		report(address, kill(address))
	}

	stoppedSome := len(proxies)+len(others)+len(c.quitURLs) > 0
	switch {
	case len(proxies) == 0 && c.proxyQuitURL != "":
		// The URL is only a guess once something else has been stopped.
		if err := probe.Quit(c.proxyQuitURL); err == nil || !stoppedSome {
			report(c.proxyQuitURL, err)
		}
	case !stoppedSome:
		log.Warn().Msg("found no initd to stop, and no --quit-url was given")
	}
}

func findInitds() (proxies, others []string) {
	for _, port := range names.Ports() {
		address := net.JoinHostPort("localhost", strconv.Itoa(port))
		switch response, err := status(address); {
		case err != nil:
		case response.GetCarriesTraffic():
			proxies = append(proxies, address)
		default:
			others = append(others, address)
		}
	}
	return proxies, others
}

func answers(address string) bool {
	_, err := status(address)
	return err == nil
}

func status(address string) (*initdv1.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	return client.Status(ctx, address)
}

func kill(address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	_, err := client.Kill(ctx, address, "", &initdv1.KillRequest{Reason: "initd await --shutdown"})
	return err
}
