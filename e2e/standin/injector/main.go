// Command injector is the stand-in mesh's admission webhook. It writes what Istio's or Linkerd's
// injector would, by the path that it is called on. Pod annotations under standin/ adjust it.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/e2e/pods"
)

func main() {
	http.HandleFunc("POST /{mesh}", func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil ||
			json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			http.Error(w, "not a review of a pod", http.StatusBadRequest)
			return
		}
		pods.Mesh(r.PathValue("mesh")).Inject(&pod)
		spec, _ := json.Marshal(pod.Spec)
		annotations, _ := json.Marshal(pod.Annotations)
		review.Response = &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil,
				`[{"op": "replace", "path": "/spec", "value": %s}, {"op": "add", "path": "/metadata/annotations", "value": %s}]`,
				spec, annotations),
		}
		review.Request = nil
		_ = json.NewEncoder(w).Encode(review)
	})
	server := &http.Server{Addr: ":8443", ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServeTLS("/tls/tls.crt", "/tls/tls.key"))
}
