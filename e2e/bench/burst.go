package main

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/lastcall/lastcall/e2e/cluster"
	initdv1 "github.com/lastcall/lastcall/proto/lastcall/initd/v1"
)

// initds answers for every made-up pod, and reports each Kill.
type initds struct {
	initdv1.UnimplementedInitdServiceServer
	kills chan kill
}

type kill struct {
	at  time.Time
	pod string
}

func (i *initds) Kill(ctx context.Context, _ *initdv1.KillRequest) (*initdv1.KillResponse, error) {
	connection, _ := peer.FromContext(ctx)
	i.kills <- kill{time.Now(), connection.LocalAddr.String()}
	return &initdv1.KillResponse{First: true}, nil
}

func (i *initds) next() kill {
	select {
	case k := <-i.kills:
		return k
	case <-time.After(cluster.Timeout):
		panic("no Kill came")
	}
}

func measureBurst(ctx context.Context, kube *cluster.Cluster) {
	prepareAPIServer(ctx, kube)
	must(cluster.Run(nil, strings.Fields("iptables -A INPUT -d 127.9.0.0/16 -j DROP")...))
	sidecars, server := &initds{kills: make(chan kill, 100_000)}, grpc.NewServer()
	initdv1.RegisterInitdServiceServer(server, sidecars)
	go func() { check(server.Serve(must(net.Listen("tcp", ":4290")))) }()

	gate := newGate(kube.Config)
	kubeconfig := serveOnLoopback(kube, gate)
	burst, singles := createJobPods(ctx, kube, 0, 5000), createJobPods(ctx, kube, 5000, 1111)
	pid, stop := startControlplane(kubeconfig)
	defer stop()

	var reactions samples
	for _, pod := range singles {
		if strings.HasPrefix(pod.Status.PodIP, "127.1.") {
			endWorkload(ctx, kube, pod)
			reactions = append(reactions, sidecars.next().at.Sub(gate.lastUpdate()))
			time.Sleep(20 * time.Millisecond)
		}
	}
	report(fmt.Sprintf("status update to Kill: median of %d", len(reactions)), 1000*reactions.percentile(50), "ms")
	target("status update to Kill: p99", 1000*reactions.percentile(99), "ms", 20)

	// An API server cannot take 5,000 updates at once, so they gather behind the gate.
	gate.updates.Lock()
	inParallel(len(burst), func(i int) { endWorkload(ctx, kube, burst[i]) })
	time.Sleep(2 * time.Second)
	gate.requests.Lock() // and it stays locked: no stop may need the API server
	start := time.Now()
	gate.updates.Unlock()
	signalled, last := map[string]bool{}, start
	for len(signalled) < len(burst)*9/10 {
		k := sidecars.next()
		signalled[k.pod], last = true, slices.MaxFunc([]time.Time{last, k.at}, time.Time.Compare)
	}
	target("5,000 end at once, 500 unreachable: all 4,500 signalled", last.Sub(start).Seconds(), "s", 5)
	report("peak RSS through that burst", mebibytes(pid, "VmHWM"), "MiB")
}
