package cluster

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestNothingThatDecidesAStopGoesUnreadInSilence(t *testing.T) {
	const deployment, profiles, namespace, binding = "controlplane", "lastcall-profiles", "jobs", "lastcall"
	const forbidden, absent = "403", "404"
	for name, tc := range map[string]struct {
		answers map[string]string
		want    string
	}{
		"all is read":   {nil, "<nil>"},
		"not installed": {map[string]string{deployment: absent, profiles: absent, binding: absent}, "<nil>"},
		"a tenant": {
			map[string]string{deployment: forbidden, profiles: forbidden},
			"cannot read Deployment lastcall/controlplane (forbidden), ConfigMap lastcall/lastcall-profiles (forbidden); " +
				"ask for the roles lastcall-reader",
		},
		"no namespace":     {map[string]string{namespace: forbidden}, "namespace jobs (forbidden)"},
		"deleted profiles": {map[string]string{profiles: absent}, "ConfigMap lastcall/lastcall-profiles"},
		"damaged profiles": {map[string]string{profiles: `{"data": {"profiles.yaml": "- {nome: a}"}}`}, "nome"},
		"installed elsewhere": {
			map[string]string{deployment: absent, binding: `{"subjects": [{"namespace": "platform"}]}`}, "--lastcall-namespace platform",
		},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			answer := tc.answers[path.Base(r.URL.Path)]
			switch answer {
			case forbidden:
				w.WriteHeader(http.StatusForbidden)
			case absent:
				w.WriteHeader(http.StatusNotFound)
			case "":
				fmt.Fprint(w, "{}")
			default:
				fmt.Fprint(w, answer)
			}
		}))
		c, err := Connect(t.Context(), &rest.Config{Host: server.URL}, "lastcall", namespace)
		if err == nil {
			_, err = c.DefaultsIn(t.Context(), namespace)
		}
		if !strings.Contains(fmt.Sprint(err), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
		server.Close()
	}
}
