package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

const (
	inboundPort  = "15006"
	outboundPort = "15001"
)

// redirect sends the pod's TCP traffic through the proxy, as a mesh's init container does.
func redirect(args []string, skipFlag string) {
	flags := flag.NewFlagSet("redirect", flag.ExitOnError)
	skip := flags.String(skipFlag, "", "inbound ports to leave alone")
	uid := flags.String("proxy-uid", "", "the user whose traffic is left alone")
	check(flags.Parse(args))

	var rules []string
	for ports := range strings.SplitSeq(*skip, ",") {
		rules = append(rules, "-A PREROUTING -p tcp --dport "+strings.Replace(ports, "-", ":", 1)+" -j RETURN")
	}
	apply("nat", append(rules,
		"-A PREROUTING -p tcp -j REDIRECT --to-ports "+inboundPort,
		"-A OUTPUT -o lo -j RETURN",
		"-A OUTPUT -m owner --uid-owner "+*uid+" -j RETURN",
		"-A OUTPUT -p tcp -j REDIRECT --to-ports "+outboundPort))
}

// firewall does to initd's ports what a default-deny NetworkPolicy does: DROP or REJECT.
func firewall(args []string) {
	apply("filter", []string{"-A INPUT ! -i lo -p tcp --dport 4290:4297 -j " + args[0]})
}

func apply(table string, rules []string) {
	program := "iptables-restore"
	if strings.Contains(os.Getenv("POD_IP"), ":") {
		program = "ip6tables-restore"
	}
	restore := exec.Command("/bin/xtables-multi")
	restore.Args[0] = program
	restore.Stdin = strings.NewReader(fmt.Sprintf("*%s\n%s\nCOMMIT\n", table, strings.Join(rules, "\n")))
	restore.Stderr = os.Stderr
	check(restore.Run())
}
