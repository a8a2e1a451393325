package await

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/initd/internal/probe"
	"github.com/lastcall/lastcall/internal/client"
	"github.com/lastcall/lastcall/internal/names"
	"github.com/lastcall/lastcall/internal/stoporder"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

const (
	callTimeout = 2 * time.Second
	// exitTimeout is a last resort. Each initd ends its sidecar when that sidecar's own grace is over.
	exitTimeout = names.MaxGrace + 5*time.Second
)

// stopSidecars stops every sidecar that it can find, in order.
func (c *config) stopSidecars(log zerolog.Logger) {
	report := func(sidecar string, err error) {
		if err != nil {
			log.Warn().Err(err).Str("sidecar", sidecar).Msg("could not stop a sidecar")
		} else {
			log.Info().Str("sidecar", sidecar).Msg("asked a sidecar to stop")
		}
	}
	initds := findInitds()
	for _, url := range c.QuitURLs {
		report(url, probe.Quit(url))
	}
	var asked []string
	for _, stage := range stoporder.SidecarStages() {
		if len(initds[stage]) > 0 {
			awaitExits(asked)
		}
		for _, address := range initds[stage] {
			report(address, kill(address))
			asked = append(asked, address)
		}
	}

	stoppedSome := len(asked)+len(c.QuitURLs) > 0
	switch {
	case len(initds[stoporder.Proxies]) == 0 && c.proxyQuitURL != "":
		awaitExits(asked)
		// The URL is only a guess once something else has been stopped.
		if err := probe.Quit(c.proxyQuitURL); err == nil || !stoppedSome {
			report(c.proxyQuitURL, err)
		}
	case !stoppedSome:
		log.Warn().Msg("found no initd to stop, and no --quit-url was given")
	}
}

func findInitds() map[stoporder.Stage][]string {
	initds := map[stoporder.Stage][]string{}
	for _, port := range names.Ports() {
		for _, host := range probe.Loopback {
			address := net.JoinHostPort(host, strconv.Itoa(port))
			if response, err := status(address); err == nil {
				stage := stoporder.OfSidecar(response.GetCarriesTraffic())
				initds[stage] = append(initds[stage], address)
				break
			}
		}
	}
	return initds
}

func awaitExits(addresses []string) {
	deadline := time.Now().Add(exitTimeout)
	for slices.ContainsFunc(addresses, answers) && time.Now().Before(deadline) {
		time.Sleep(50 * time.Millisecond)
	}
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
