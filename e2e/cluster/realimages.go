package cluster

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Images of the real programs. Their names end as their makers' do, and so do their entrypoints.
const (
	IstiodImage       = "localhost/istio/pilot:real"
	IstioProxyImage   = "localhost/istio/proxyv2:real"
	LinkerdProxyImage = "localhost/linkerd/proxy:real"
	VaultImage        = "localhost/hashicorp/vault:real"
	CloudSQLImage     = "localhost/cloud-sql-connectors/cloud-sql-proxy:real"
)

// MeshTool is the path of something that hack/meshtools.sh has got.
func MeshTool(path string) string { return Path(".tools/meshes/" + path) }

// Envoy is the path of the program that Istio's proxy runs.
func Envoy() string { return cmp.Or(os.Getenv("ENVOY"), MeshTool("envoy/bin/envoy")) }

// LoadIstioImages builds Istio's two images, with an upstream Envoy in place of Istio's own build.
func (c *Cluster) LoadIstioImages() error {
	const discovery, agent = "/usr/local/bin/pilot-discovery", "/usr/local/bin/pilot-agent"
	istiod := rootfs{files: map[string]string{discovery: MeshTool("istio/bin/pilot-discovery")}, config: v1.Config{User: "1337:1337"}}
	proxy := rootfs{files: map[string]string{
		agent: MeshTool("istio/bin/pilot-agent"),
		"/var/lib/istio/envoy/envoy_bootstrap_tmpl.json": MeshTool("istio/envoy_bootstrap.json"),
	}}
	proxy.borrowIptables()
	proxy.borrow("/usr/local/bin/envoy", Envoy())
	proxy.borrow("/bin/sh", "sh")
	return c.loadAll([]image{{istiod, IstiodImage, []string{discovery}}, {proxy, IstioProxyImage, []string{agent}}})
}

// The programs of Linkerd's two images. The first of each is the entrypoint.
var (
	LinkerdProxyPrograms      = []string{"linkerd2-proxy-identity", "linkerd2-proxy", "linkerd2-proxy-init", "linkerd-await"}
	LinkerdControllerPrograms = []string{"controller", "linkerd-policy-controller"}
)

// LoadLinkerdImages builds them of the programs in a folder. Like Linkerd's own, they have no shell.
func (c *Cluster) LoadLinkerdImages(folder string) error {
	build := func(name, directory string, programs []string) image {
		root := rootfs{files: map[string]string{}}
		for _, program := range programs {
			root.borrow(directory+program, filepath.Join(folder, program))
		}
		return image{root, name, []string{directory + programs[0]}}
	}
	proxy := build(LinkerdProxyImage, "/usr/lib/linkerd/", LinkerdProxyPrograms)
	proxy.root.borrowIptables()
	return c.loadAll([]image{proxy, build("localhost/linkerd/controller:real", "/", LinkerdControllerPrograms)})
}

// LoadDaprImages builds an image of each of Dapr's programs. Like Dapr's own, they have no entrypoint.
func (c *Cluster) LoadDaprImages() error {
	var images []image
	for _, program := range []string{"daprd", "injector", "operator", "sentry"} {
		root := rootfs{files: map[string]string{"/" + program: MeshTool("dapr/bin/" + program)}, config: v1.Config{User: "65532:65532"}}
		images = append(images, image{root, "localhost/dapr/" + program + ":real", nil})
	}
	return c.loadAll(images)
}

// LoadKueueImage builds the image of Kueue's manager.
func (c *Cluster) LoadKueueImage() error {
	root := rootfs{files: map[string]string{"/manager": MeshTool("kueue/bin/kueue")}, config: v1.Config{User: "65532:65532"}}
	return c.load(root, "localhost/kueue/kueue:real", "/manager")
}

// LoadAgentImages builds the images of Vault and of the Cloud SQL proxy.
func (c *Cluster) LoadAgentImages() error {
	vault := rootfs{files: map[string]string{}, texts: map[string]string{"/bin/docker-entrypoint.sh": "#!/bin/sh\nexec vault \"$@\"\n"}}
	cloudSQL := rootfs{files: map[string]string{"/cloud-sql-proxy": MeshTool("cloudsql/bin/cloud-sql-proxy")}}
	vault.borrow("/bin/vault", MeshTool("vault/bin/vault"))
	vault.borrow("/bin/sh", "sh")
	return c.loadAll([]image{
		{vault, VaultImage, []string{"docker-entrypoint.sh"}},
		{cloudSQL, CloudSQLImage, []string{"/cloud-sql-proxy"}},
	})
}

// Offline is the environment that keeps these programs from calling cloud metadata services, or their makers.
var Offline = strings.Fields(`CLOUD_PLATFORM=none GCE_METADATA_HOST=127.0.0.1:9 AWS_EC2_METADATA_DISABLED=true
	CHECKPOINT_DISABLE=1 SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true DBUS_SESSION_BUS_ADDRESS=disabled:`)
