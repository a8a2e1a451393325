package cluster

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// RegistryPassword is that of the user "test".
const RegistryPassword = "secret"

// Registry serves images on loopback, from where only the node of node.sh can pull them.
type Registry struct {
	*httptest.Server
	Host string
	// Down makes it answer as if it had no image.
	Down atomic.Bool
}

// NewRegistry starts one. A private one asks for RegistryPassword.
func NewRegistry(private bool) *Registry {
	r, images := &Registry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch _, password, _ := request.BasicAuth(); {
		case private && password != RegistryPassword:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case r.Down.Load():
			w.WriteHeader(http.StatusNotFound)
		default:
			images.ServeHTTP(w, request)
		}
	}))
	r.Host = strings.TrimPrefix(r.URL, "http://")
	return r
}

// NameOf returns what one of our images is called in this registry.
func (r *Registry) NameOf(image string) string {
	return r.Host + strings.TrimPrefix(image, "localhost")
}

// Push copies images out of an archive.
func (r *Registry) Push(archive string, images ...string) error {
	for _, one := range images {
		local, err := name.NewTag(one)
		if err != nil {
			return err
		}
		image, err := tarball.ImageFromPath(archive, &local)
		if err != nil {
			return err
		}
		tag, err := name.NewTag(r.NameOf(one))
		if err != nil {
			return err
		}
		if err := remote.Write(tag, image, remote.WithAuth(&authn.Basic{Username: "test", Password: RegistryPassword})); err != nil {
			return err
		}
	}
	return nil
}

// AddPullSecret puts a Secret named "pull" for the registry at host into a namespace.
func AddPullSecret(namespace, host string) error {
	_, err := Run(nil, "kubectl", "-n", namespace, "create", "secret", "docker-registry", "pull",
		"--docker-server="+host, "--docker-username=test", "--docker-password="+RegistryPassword)
	return err
}
