//go:build e2e

package robustness

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// rubbish is what each connection of the flood sends, before it goes quiet.
func rubbish() [][]byte {
	frames := func(write func(framer *http2.Framer, stream uint32)) []byte {
		out := bytes.NewBufferString(http2.ClientPreface)
		framer := http2.NewFramer(out, nil)
		_ = framer.WriteSettings()
		for stream := uint32(1); out.Len() < 100<<10; stream += 2 {
			write(framer, stream)
		}
		return out.Bytes()
	}
	open := func(framer *http2.Framer, stream uint32, method string) {
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for _, field := range [][2]string{
			{":method", "POST"}, {":scheme", "http"}, {":authority", "initd"}, {":path", method},
			{"content-type", "application/grpc"}, {"authorization", "Bearer forged"},
		} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1], Sensitive: true})
		}
		_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: block.Bytes(), EndHeaders: true})
	}
	const kill, reflect = "/lastcall.initd.v1.InitdService/Kill", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
	const askForSchema = "\x00\x00\x00\x00\x20\x22\x1elastcall.initd.v1.InitdService"
	return [][]byte{
		nil,
		[]byte(http2.ClientPreface),
		bytes.Repeat([]byte("\xde\xad\xbe\xef"), 25<<10),
		frames(func(f *http2.Framer, _ uint32) { _ = f.WritePing(false, [8]byte{}) }),
		frames(func(f *http2.Framer, s uint32) { open(f, s, kill); _ = f.WriteData(s, true, make([]byte, 5)) }),
		frames(func(f *http2.Framer, s uint32) { open(f, s, kill); _ = f.WriteRSTStream(s, http2.ErrCodeCancel) }),
		frames(func(f *http2.Framer, s uint32) {
			open(f, s, kill)
			_ = f.WriteData(s, false, []byte("\x00\x7f\xff\xff\xff"))
		}),
		frames(func(f *http2.Framer, s uint32) {
			open(f, s, reflect)
			_ = f.WriteData(s, false, []byte(strings.Repeat(askForSchema, 400))) // and it never reads the answers
		}),
	}
}

func flood(ctx context.Context, address string, connections *atomic.Int64) {
	payloads := rubbish()
	var held []net.Conn
	for ctx.Err() == nil {
		connection, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		_ = connection.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		_, _ = connection.Write(payloads[int(connections.Add(1))%len(payloads)])
		held = append(held, connection)
		if len(held) > 100 {
			_ = held[0].Close()
			held = held[1:]
		}
	}
	for _, connection := range held {
		_ = connection.Close()
	}
}

func TestAFloodUnderAMemoryCap(t *testing.T) {
	namespace, err := kube.Namespace(t.Context(), "flood", nil)
	must(t, err)
	proxy := pods.Istio.IdleSwapped() // which has no annotation route to fall back on
	proxy.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
	_, err = kube.CoreV1().Pods(namespace).Create(t.Context(),
		pods.New("target", pods.Work("main", "-until-released -await-proxy -proxy="+pods.Istio.Admin()), pods.With(proxy)),
		metav1.CreateOptions{})
	must(t, err)
	pod, err := kube.AwaitPod(t.Context(), namespace,
		metav1.ListOptions{}, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	must(t, err)

	ctx, stop := context.WithTimeout(t.Context(), 2*cluster.Timeout)
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	var connections atomic.Int64
	for range 8 {
		group.Go(func() { flood(ctx, net.JoinHostPort(pod.Status.PodIP, "4290"), &connections) })
	}
	must(t, cluster.Eventually(func() error {
		if made := connections.Load(); made < 100_000 {
			return fmt.Errorf("only %d connections were made", made)
		}
		return nil
	}))

	_, err = cluster.Run(nil, "kubectl", "-n", namespace, "annotate", "pod", "target", "release=now")
	must(t, err)
	pod, err = kube.AwaitPod(t.Context(), namespace, metav1.ListOptions{}, pods.Final)
	must(t, err)
	log, err := cluster.Run(nil, "kubectl", "-n", namespace, "logs", "target", "-c", "istio-proxy")
	must(t, err)
	t.Logf("after %d connections, the proxy's log is:\n%s", connections.Load(), log)
	if pod.Status.Phase != corev1.PodSucceeded || !strings.Contains(log, "Kill from") || strings.Count(log, "\n") > 10 {
		t.Errorf("the pod ended as %v", pod.Status.ContainerStatuses)
	}
}
