// Command standin plays the programs that the tests cannot fetch: a mesh's proxy and its iptables
// step, other sidecars, and workloads. It copies their behaviour, not their function.
package main

import (
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

func main() {
	log.SetFlags(log.Lmicroseconds)
	program, args := filepath.Base(os.Args[0]), os.Args[1:]
	if program == "standin" && len(args) > 0 {
		program, args = args[0], args[1:]
	}
	switch program {
	case "pilot-agent":
		switch {
		case len(args) > 0 && args[0] == "istio-iptables":
			redirect(args[1:], "d")
		case len(args) > 0 && args[0] == "wait":
			awaitReady("http://127.0.0.1:15021")
		default:
			runProxy(istio)
		}
	case "linkerd2-proxy-identity":
		runProxy(linkerd)
	case "linkerd-await":
		awaitReady("http://127.0.0.1:4191")
	case "linkerd2-proxy-init":
		redirect(args, "inbound-ports-to-ignore")
	case "firewall":
		firewall(args)
	case "daprd":
		runAgent(append([]string{"-listen=:3500,:3501"}, args...))
	case "agent", "cloud_sql_proxy", "telegraf", "fluent-bit", "vector":
		runAgent(args)
	case "copy":
		self, err := os.ReadFile("/standin")
		check(err)
		check(os.WriteFile(args[0], self, 0o755))
	case "cloudsql":
		mockCloudSQL()
	case "work":
		work(args)
	default:
		log.Fatalf("unknown program %q", program)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// stampTime leaves the time in the termination message, since the API's own times are whole seconds.
func stampTime() {
	check(os.WriteFile("/dev/termination-log", time.Now().AppendFormat(nil, time.RFC3339Nano), 0o600))
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	check(err)
	return listener
}

func serve(address string, handler http.Handler) {
	listener := listen(address)
	go func() { check((&http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}).Serve(listener)) }()
}

// answer sends an empty 200 now, since the program may exit before the handler returns.
func answer(w http.ResponseWriter) {
	w.Header().Set("Content-Length", "0")
	_ = http.NewResponseController(w).Flush()
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// get fails unless url answers 200.
func get(url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

func awaitReady(admin string) {
	for deadline := time.Now().Add(100 * time.Second); get(admin+"/ready") != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			lostProxy(fmt.Errorf("%s never became ready", admin))
		}
	}
}
