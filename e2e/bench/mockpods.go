package main

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	restwatch "k8s.io/client-go/rest/watch"
)

// mockPods answers for any number of pods without storing them, and passes every other request on to the API server.
// The pods are copies of a real one, each with its own name, UID, address and container IDs.
type mockPods struct {
	apiServer *httputil.ReverseProxy
	sample    *corev1.Pod
	count     int
	// The handler of a watch that has caught up receives from both. expire ends it as too old.
	expire, ping chan struct{}
}

func newMockPods(config *rest.Config, sample *corev1.Pod, count int) *mockPods {
	return &mockPods{apiServer: proxyTo(config), sample: sample, count: count, expire: make(chan struct{}), ping: make(chan struct{})}
}

// listAgain has the client lose its watch, as after a long outage. It returns once the client has every pod again.
func (m *mockPods) listAgain() {
	m.expire <- struct{}{}
	m.ping <- struct{}{}
	time.Sleep(5 * time.Second) // for the client to work through what it has been sent
}

func (m *mockPods) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if r.URL.Path != "/api/v1/pods" || !strings.Contains(query.Get("fieldSelector"), "!=Succeeded") {
		m.apiServer.ServeHTTP(w, r)
		return
	}
	mediaType, _, _ := strings.Cut(r.Header.Get("Accept"), ",")
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	encoder := scheme.Codecs.EncoderForVersion(format.Serializer, corev1.SchemeGroupVersion)
	w.Header().Set("Content-Type", mediaType)
	if !query.Has("watch") {
		first, _ := strconv.Atoi(query.Get("continue"))
		check(encoder.Encode(m.page(first, must(strconv.Atoi(query.Get("limit")))), w))
		return
	}

	frames := streaming.NewEncoder(format.StreamSerializer.NewFrameWriter(w), format.StreamSerializer)
	events := restwatch.NewEncoder(frames, encoder)
	send := func(kind watch.EventType, object runtime.Object) {
		_ = events.Encode(&watch.Event{Type: kind, Object: object}) // the client may have been stopped
	}
	if query.Get("sendInitialEvents") == "true" {
		for i := range m.count {
			send(watch.Added, m.pod(i))
		}
		send(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			ResourceVersion: m.sample.ResourceVersion, Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"},
		}})
	}
	_ = http.NewResponseController(w).Flush()
	for {
		select {
		case <-m.ping:
		case <-m.expire:
			send(watch.Error, &apierrors.NewResourceExpired("the watch is too old").ErrStatus)
			return
		case <-r.Context().Done():
			return
		}
	}
}

func (m *mockPods) page(first, limit int) *corev1.PodList {
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: m.sample.ResourceVersion}}
	end := min(first+limit, m.count)
	for i := first; i < end; i++ {
		list.Items = append(list.Items, *m.pod(i))
	}
	if end < m.count {
		list.Continue = strconv.Itoa(end)
	}
	return list
}

func (m *mockPods) pod(i int) *corev1.Pod {
	pod := m.sample.DeepCopy()
	pod.Name = fmt.Sprint("job-", i)
	pod.UID = types.UID(fmt.Sprintf("%036d", i))
	pod.Status.PodIP = fmt.Sprintf("127.%d.%d.%d", 10+i>>16, i>>8&255, i&255)
	for n := range pod.Status.ContainerStatuses {
		pod.Status.ContainerStatuses[n].ContainerID = fmt.Sprintf("containerd://%063d%d", i, n)
	}
	return pod
}
