package main

import (
	"flag"
	"fmt"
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
	health := flags.String("grpc", "", "where to serve gRPC health checks")
	needs := flags.String("needs", "", "admin URL of a proxy that must be ready when it starts")
	startAfter := flags.Duration("start-after", 0, "how slowly it starts")
	drain := flags.Duration("drain", 0, "how slowly it exits")
	use := flags.Int("use", 0, "MiB of memory to hold")
	exit := flags.Int("exit", 0, "its exit code")
	check(flags.Parse(args))

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if *needs != "" {
		check(get(*needs + "/ready"))
	}
	useMemory(*use)
	time.Sleep(*startAfter)
	for address := range strings.FieldsFuncSeq(*addresses, func(r rune) bool { return r == ',' }) {
		serve(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/redirect" {
				http.Redirect(w, r, "http://login.invalid/", http.StatusFound) // which no probe follows
				return
			}
			namespace, ok := strings.CutPrefix(strings.TrimSuffix(r.URL.Path, "/ready"), "/only-from/")
			if ok && !callerIsIn(r, namespace) {
				http.Error(w, "another caller", http.StatusForbidden)
				return
			}
			if r.URL.Path == "/hook" {
				log.Print("the hook was called")
			}
			answer(w)
			if r.URL.Path == "/oom" {
				runOutOfMemory()
			}
			if r.Method == http.MethodPost {
				stop <- syscall.SIGTERM
			}
		}))
	}
	if *health != "" {
		serveHealth(*health)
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

// callerIsIn reads the identity that Istio's or Linkerd's proxy has taken from the caller's certificate.
func callerIsIn(r *http.Request, namespace string) bool {
	return strings.Contains(r.Header.Get("X-Forwarded-Client-Cert"), ";URI=spiffe://cluster.local/ns/"+namespace+"/") ||
		strings.HasPrefix(r.Header.Get("L5d-Client-Id"), "default."+namespace+".serviceaccount.identity.")
}

// serveHealth answers every gRPC call with SERVING. The gRPC library would double the size of each stand-in image.
func serveHealth(address string) {
	const serving = "\x00\x00\x00\x00\x02\x08\x01" // an uncompressed message of two bytes: field 1 is 1
	server := &http.Server{ReadHeaderTimeout: time.Minute, Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		fmt.Fprint(w, serving)
	})
	listener := listen(address)
	go func() { check(server.Serve(listener)) }()
}
