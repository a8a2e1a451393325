package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// memoryAPI is as much of the Kubernetes API as one controlplane needs.
type memoryAPI struct {
	http.ServeMux
	pods, patches      chan *corev1.Pod
	publicKeys, events chan string
	secret             atomic.Pointer[corev1.Secret]
	// pod is the latest of pods.
	pod atomic.Pointer[corev1.Pod]
}

var codec = scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion)

func newMemoryAPI() *memoryAPI {
	api := &memoryAPI{
		pods: make(chan *corev1.Pod, 16), patches: make(chan *corev1.Pod, 16),
		publicKeys: make(chan string, 16), events: make(chan string, 16),
	}
	api.secret.Store(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "lastcall-keys"}})
	const home = "/api/v1/namespaces/lastcall"

	api.collection("/api/v1/pods", &corev1.PodList{}, api.pods)
	api.collection("/api/v1/namespaces",
		&corev1.NamespaceList{Items: []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "default"}}}}, nil)
	api.collection(home+"/secrets", &corev1.SecretList{}, nil)
	api.HandleFunc("GET /api/v1/namespaces/default/pods", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, &corev1.PodList{Items: []corev1.Pod{*api.pod.Load()}})
	})
	api.HandleFunc("GET /apis/apps/v1/namespaces/lastcall/replicasets/{name}", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"spec": {"template": {"spec": {"containers": [{"name": "controlplane", "image": "lastcall:demo"}]}}}}`)
	})
	api.HandleFunc("PATCH /api/v1/namespaces/default/pods/{name}/ephemeralcontainers", func(w http.ResponseWriter, r *http.Request) {
		patch := &corev1.Pod{}
		_ = json.NewDecoder(r.Body).Decode(patch) // it is our own controlplane's
		api.patches <- patch
		reply(w, patch)
	})
	api.HandleFunc("GET "+home+"/secrets/{name}", func(w http.ResponseWriter, _ *http.Request) { reply(w, api.secret.Load()) })
	accept(api, "PUT "+home+"/secrets/{name}", api.secret.Store)
	accept(api, "PATCH "+home+"/configmaps/{name}", func(published *corev1.ConfigMap) { api.publicKeys <- published.Data["keys"] })
	accept(api, "POST /api/v1/namespaces/default/events", func(event *corev1.Event) {
		if tellsOfStop(event) {
			api.events <- event.Message
		}
	})
	return api
}

func (api *memoryAPI) collection(path string, list runtime.Object, updates <-chan *corev1.Pod) {
	api.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("watch") {
			reply(w, list)
			return
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		for http.NewResponseController(w).Flush() == nil {
			select {
			case <-r.Context().Done():
				return
			case pod := <-updates:
				_ = json.NewEncoder(w).Encode(
					metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Raw: []byte(runtime.EncodeOrDie(codec, pod))}})
			}
		}
	})
}

func accept[T runtime.Object](api *memoryAPI, pattern string, store func(T)) {
	api.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), body)
		object, ok := decoded.(T)
		if !ok {
			http.Error(w, "not the expected kind", http.StatusBadRequest)
			return
		}
		store(object)
		reply(w, object)
	})
}

func reply(w http.ResponseWriter, object runtime.Object) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_ = codec.Encode(object.DeepCopyObject(), w) // the client has gone
}
