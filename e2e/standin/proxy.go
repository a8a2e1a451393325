package main

import (
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// flavour is what differs between the meshes.
type flavour struct {
	adminPort, quitPort string
}

var (
	istio   = flavour{"15021", "15020"}
	linkerd = flavour{"4191", ""}
)

// runProxy takes its flags from a variable, because Linkerd's proxy has no arguments.
func runProxy(mesh flavour) {
	flags := flag.NewFlagSet("proxy", flag.ExitOnError)
	readyAfter := flags.Duration("ready-after", 300*time.Millisecond, "how slowly it starts")
	released := flags.String("until-released", "", `be ready only once this downward-API file holds "release"`)
	drain := flags.Duration("drain", 300*time.Millisecond, "how slowly it exits after SIGTERM")
	onTerm := flags.String("on-term", "drain", "drain, ignore, or an exit code")
	noQuit := flags.Bool("no-quit", false, "have no quit URL")
	permissive := flags.Bool("permissive", false, "accept callers from outside the mesh")
	noTraffic := flags.Bool("no-traffic", false, "serve only the admin port")
	stamp := flags.Bool("stamp", false, "write the time of SIGTERM to the termination log")
	check(flags.Parse(strings.Fields(os.Getenv("STANDIN_PROXY"))))
	terms := make(chan os.Signal, 1)
	signal.Notify(terms, syscall.SIGTERM)

	ready, stopping, quit := make(chan struct{}), make(chan struct{}), make(chan struct{}, 1)
	admin := http.NewServeMux()
	isReady := func(w http.ResponseWriter, _ *http.Request) {
		if !closed(ready) || closed(stopping) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}
	admin.HandleFunc("/live", func(http.ResponseWriter, *http.Request) {})
	admin.HandleFunc("/ready", isReady)
	admin.HandleFunc("/healthz/ready", isReady)
	// A workload holds this request open, and so learns of a stop however brief the drain.
	admin.HandleFunc("/until-stopped", func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-stopping:
		case <-r.Context().Done():
		}
	})
	admin.HandleFunc("/crash/{code}", func(_ http.ResponseWriter, r *http.Request) {
		code, _ := strconv.Atoi(r.PathValue("code"))
		os.Exit(code)
	})
	admin.HandleFunc("/meshed/{port}", func(w http.ResponseWriter, r *http.Request) {
		// This goes by the annotation, as the clients of a real mesh do.
		if slices.Contains(strings.Split(os.Getenv("STANDIN_SKIP_ANNOTATION"), ","), r.PathValue("port")) {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	serve(":"+mesh.adminPort, admin)
	if mesh.quitPort != "" && !*noQuit {
		serve(":"+mesh.quitPort, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			answer(w)
			quit <- struct{}{}
		}))
	}
	time.AfterFunc(*readyAfter, func() {
		if *released != "" {
			log.Print("waiting to be released")
			awaitRelease(*released)
		}
		if !*noTraffic {
			carryTraffic(mesh, *permissive)
		}
		close(ready)
	})

	log.Print("started")
	stop := sync.OnceFunc(func() { close(stopping) })
	for {
		select {
		case <-quit:
			log.Print("asked to quit")
			stop()
			return
		case <-terms:
			if *stamp {
				stampTime()
			}
			log.Print("got SIGTERM")
			stop()
		}
		if code, err := strconv.Atoi(*onTerm); err == nil {
			os.Exit(code)
		} else if *onTerm == "drain" {
			time.Sleep(*drain)
			return
		}
	}
}

func closed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}
