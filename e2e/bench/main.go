// Command bench measures what docs/performance.md reports. Run it with `make bench`.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"

	"github.com/lastcall/lastcall/e2e/cluster"
)

// need is the kind of cluster that a suite gets, new each time.
type need int

const (
	noCluster need = iota
	apiServerOnly
	wholeNode
	// nodeWithImageVolumes runs containerd 2.
	nodeWithImageVolumes
	nodeForIstio
	nodeForLinkerd
)

type suite struct {
	name  string
	needs need
	run   func(context.Context, *cluster.Cluster)
}

var suites = []suite{
	{"initd", noCluster, measureInitd},
	{"inject", noCluster, measureInject},
	{"endings", wholeNode, measureEndings},
	{"replica-loss", wholeNode, measureReplicaLoss},
	{"startup", wholeNode, measureStartup},
	{"image-volume", nodeWithImageVolumes, measureImageVolume},
	{"deletion", wholeNode, measureDeletion},
	{"istio", nodeForIstio, measureIstio},
	{"linkerd", nodeForLinkerd, measureLinkerd},
	{"burst", apiServerOnly, measureBurst},
	{"backlog", apiServerOnly, measureBacklog},
	{"memory", apiServerOnly, measureMemory},
	{"mock-memory", apiServerOnly, measureMockMemory},
}

func main() {
	pattern := flag.String("run", "", "run only the suites that match")
	inside := flag.Bool("inside", false, "use the cluster at hand")
	flag.Parse()
	for _, s := range suites {
		if !must(regexp.MatchString(*pattern, s.name)) {
			continue
		}
		if *inside {
			kube := must(cluster.Connect())
			s.run(context.Background(), kube)
			kube.Close()
			continue
		}
		fmt.Println("#", s.name)
		if s.needs == noCluster {
			s.run(context.Background(), nil)
		} else {
			s.runOnNewCluster()
		}
	}
}

// runOnNewCluster starts this program again, inside the node's namespaces.
func (s suite) runOnNewCluster() {
	cmd := exec.Command(cluster.Path("e2e/node/node.sh"), "with", must(os.Executable()), "-inside", "-run", "^"+s.name+"$")
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, os.Environ()
	containerd2, dns := "RUNTIME="+cluster.MeshTool("containerd/bin"), "COREDNS="+cluster.MeshTool("coredns/bin/coredns")
	switch s.needs {
	case apiServerOnly:
		cmd.Env = append(cmd.Env, "NO_NODE=1")
	case nodeWithImageVolumes:
		fetchMeshTools("containerd")
		cmd.Env = append(cmd.Env, containerd2)
	case nodeForIstio:
		fetchMeshTools("containerd", "coredns", "istio", "envoy")
		cmd.Env = append(cmd.Env, containerd2, dns)
	case nodeForLinkerd:
		fetchMeshTools("containerd", "coredns")
		cmd.Env = append(cmd.Env, containerd2, dns)
	}
	check(cmd.Run())
}

func fetchMeshTools(parts ...string) {
	fetch := exec.Command(cluster.Path("hack/meshtools.sh"), parts...)
	fetch.Stderr = os.Stderr
	check(fetch.Run())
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
