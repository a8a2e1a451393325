package main

import (
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// runAgent is a sidecar that carries no traffic, but may need the proxy while it stops.
func runAgent(args []string) {
	flags := flag.NewFlagSet("agent", flag.ExitOnError)
	addresses := flags.String("listen", "", "where to answer GET with 200, and POST by quitting")
	proxy := flags.String("proxy", "", "admin URL of a proxy that must outlive it")
	drain := flags.Duration("drain", 0, "how slowly it exits")
	exit := flags.Int("exit", 0, "its exit code")
	check(flags.Parse(args))

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	for address := range strings.FieldsFuncSeq(*addresses, func(r rune) bool { return r == ',' }) {
		serve(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if answer(w); r.Method == http.MethodPost {
				stop <- syscall.SIGTERM
			}
		}))
	}
	log.Printf("started with %q", flags.Args())
	<-stop
	time.Sleep(*drain)
	if *proxy != "" {
		check(get(*proxy + "/ready"))
	}
	log.Print("stopped cleanly")
	os.Exit(*exit)
}
