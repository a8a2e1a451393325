// Command bench measures what docs/performance.md reports. Run it with `make bench`.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/lastcall/lastcall/e2e/cluster"
)

// suites each get a new cluster: a whole node, one for real meshes, only an API server, or none.
var suites = []struct {
	name, needs string
	run         func(context.Context, *cluster.Cluster)
}{
	{"initd", "", measureInitd},
	{"inject", "", measureInject},
	{"endings", "node", measureEndings},
	{"replica-loss", "node", measureReplicaLoss},
	{"startup", "node", measureStartup},
	{"deletion", "node", measureDeletion},
	{"istio", "meshes", measureIstio},
	{"burst", "api", measureBurst},
	{"memory", "api", measureMemory},
}

func main() {
	pattern := flag.String("run", "", "run only the suites that match")
	inside := flag.String("inside", "", "run this suite on the cluster at hand")
	flag.Parse()
	for _, suite := range suites {
		switch {
		case *inside == suite.name:
			kube := must(cluster.Connect())
			suite.run(context.Background(), kube)
			kube.Close()
		case *inside != "" || !must(regexp.MatchString(*pattern, suite.name)):
		case suite.needs == "":
			fmt.Println("#", suite.name)
			suite.run(context.Background(), nil)
		default:
			fmt.Println("#", suite.name)
			cmd := exec.Command(cluster.Path("e2e/node/node.sh"), "with", must(os.Executable()), "-inside", suite.name)
			cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
			if suite.needs == "api" {
				cmd.Env = append(os.Environ(), "NO_NODE=1")
			}
			if suite.needs == "meshes" {
				fetch := exec.Command(cluster.Path("hack/meshtools.sh"))
				fetch.Stderr = os.Stderr
				check(fetch.Run())
				cmd.Env = append(os.Environ(), "RUNTIME="+cluster.MeshTool("containerd/bin"))
			}
			check(cmd.Run())
		}
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func report(what string, value float64, unit string) {
	fmt.Printf("%-72s %9.2f %s\n", what, value, unit)
}

func target(what string, value float64, unit string, limit float64) {
	verdict := "met"
	if value > limit {
		verdict = "MISSED"
	}
	report(what, value, fmt.Sprintf("%-4s at most %g: %s", unit, limit, verdict))
}

type samples []time.Duration

func (s samples) mean() float64 {
	var sum time.Duration
	for _, d := range s {
		sum += d
	}
	return sum.Seconds() / float64(len(s))
}

func (s samples) standardError() float64 {
	var squares float64
	for _, d := range s {
		squares += math.Pow(d.Seconds()-s.mean(), 2)
	}
	return math.Sqrt(squares / float64(len(s)-1) / float64(len(s)))
}

func (s samples) percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p/100*float64(len(s))))-1].Seconds()
}

// procField reads a number from a status file under /proc.
func procField(path, field string) float64 {
	match := regexp.MustCompile(`(?m)^` + field + `:\s+(\d+)`).FindSubmatch(must(os.ReadFile(path)))
	return must(strconv.ParseFloat(string(match[1]), 64))
}

func mebibytes(pid int, field string) float64 {
	return procField(fmt.Sprintf("/proc/%d/status", pid), field) / 1024
}
