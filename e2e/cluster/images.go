package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/lastcall/lastcall/e2e/pods"
)

// Load puts an image archive on the nodes.
func Load(archive string) error {
	loader := strings.Fields(os.Getenv("E2E_LOAD_IMAGE"))
	if len(loader) == 0 {
		return errors.New("set E2E_LOAD_IMAGE to a command that loads an image archive, such as 'kind load image-archive'")
	}
	_, err := Run(nil, append(loader, archive)...)
	return err
}

// LoadImages loads Lastcall's image, and the stand-ins, which borrow iptables and a shell from this machine.
func (c *Cluster) LoadImages() error {
	standin := rootfs{
		files: map[string]string{"/standin": Path("dist/standin/standin")},
		links: map[string]string{
			pods.Istio.Entrypoint(): "/standin", pods.Linkerd.Entrypoint(): "/standin",
			pods.LinkerdAwait: "/standin", pods.LinkerdInit: "/standin", "/daprd": "/standin", "/cloud_sql_proxy": "/standin",
			"/fluent-bit/bin/fluent-bit": "/standin", "/bin/vector": "/standin",
		},
	}
	standin.borrow("/bin/xtables-multi", "iptables")
	for _, program := range []string{"sh", "sleep", "tail", "prlimit", "setpriv", "pgrep", "pkill", "rmdir"} {
		standin.borrow("/bin/"+program, program)
	}
	standin.capable = pods.CapableShell
	standin.borrow(pods.CapableShell, "sh")
	extensions, _ := filepath.Glob("/usr/lib/*/xtables/lib*")
	for _, extension := range extensions {
		if regexp.MustCompile(`_(standard|tcp|owner|NAT|DNAT|REDIRECT|REJECT)\.so$`).MatchString(extension) {
			standin.files[extension] = extension
		}
	}
	quits := standin
	quits.config.StopSignal = "SIGQUIT"
	ownUser := standin
	ownUser.config.User = "4242"
	agents := standin
	agents.texts = map[string]string{
		"/bin/ship":                 "#!/bin/sh\nshift\nexec /standin agent \"$@\"\n",
		"/bin/docker-entrypoint.sh": "#!/bin/sh\nexec /standin \"$@\"\n",
		"/opt/initd":                "#!/bin/sh\nshift\nexec \"$@\"\n", // one that never answers
	}
	injector := rootfs{files: map[string]string{"/injector": Path("dist/standin/injector")}}
	shell := rootfs{files: map[string]string{}}
	shell.borrow("/bin/sh", "sh")
	if err := Load(Path("dist/lastcall.tar")); err != nil {
		return err
	}
	return c.loadAll([]image{
		{shell, pods.NopImage, []string{"/bin/sh", "-c", "exit 0"}},
		{standin, pods.Image, nil},
		{standin, pods.CloudSQLImage, nil},
		{quits, pods.QuitImage, nil},
		{agents, pods.ShipperImage, []string{"/bin/ship", "--follow"}},
		{agents, pods.VaultImage, []string{"docker-entrypoint.sh"}},
		{standin, pods.Istio.Image(), []string{pods.Istio.Entrypoint()}},
		{ownUser, pods.OwnUserImage, []string{pods.Istio.Entrypoint()}},
		{standin, pods.Linkerd.Image(), []string{pods.Linkerd.Entrypoint()}},
		{injector, pods.InjectorImage, []string{"/injector"}},
	})
}

// LoadHAProxy makes an image of this machine's haproxy, with the given configuration.
func (c *Cluster) LoadHAProxy(config string) error {
	root := rootfs{files: map[string]string{}, texts: map[string]string{"/haproxy.cfg": config}}
	root.borrow("/bin/haproxy", "haproxy")
	return c.load(root, pods.HAProxyImage, "/bin/haproxy", "-W", "-db", "-f", "/haproxy.cfg")
}

// LoadGrpcurl makes an image of grpcurl, with which to call initd from another pod.
func (c *Cluster) LoadGrpcurl() error {
	root := rootfs{files: map[string]string{}}
	root.borrow("/grpcurl", "grpcurl")
	// The shell brings the dynamic loader, which ldd does not list for a Go program that needs only that.
	root.borrow("/bin/sh", "sh")
	return c.load(root, pods.GrpcurlImage, "/grpcurl")
}

// Swap wraps a mesh's image as a user would, with the installed key, and loads the result.
func (c *Cluster) Swap(mesh pods.Mesh) error { return c.Wrap(mesh.Image(), mesh.SwappedImage()) }

// Wrap is Swap for any image that has been loaded.
func (c *Cluster) Wrap(image, tag string) error {
	return c.wrapWith(Program("kubectl-lastcall"), image, tag)
}

func (c *Cluster) wrapWith(cli, image, tag string) error {
	wrapped := c.Archive(tag)
	if _, err := Run(nil, cli, "wrap-image", c.Archive(image), wrapped, "--tag", tag); err != nil {
		return err
	}
	return Load(wrapped)
}

// Archive is where a loaded image is kept.
func (c *Cluster) Archive(image string) string {
	return filepath.Join(c.Scratch, strings.NewReplacer("/", "-", ":", "-").Replace(image)+".tar")
}

// image is one to build and load.
type image struct {
	root       rootfs
	name       string
	entrypoint []string
}

func (c *Cluster) loadAll(images []image) error {
	for _, one := range images {
		if err := c.load(one.root, one.name, one.entrypoint...); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) load(root rootfs, image string, entrypoint ...string) error {
	layer, err := root.archive()
	if err != nil {
		return err
	}
	config := root.config
	config.Entrypoint, config.Env = entrypoint, []string{"PATH=/bin:/usr/local/bin"}
	built, err := mutate.ConfigFile(empty.Image,
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return err
	}
	built, err = mutate.AppendLayers(built, static.NewLayer(layer, types.DockerUncompressedLayer))
	if err != nil {
		return err
	}
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	if err := tarball.WriteToFile(c.Archive(image), tag, built); err != nil {
		return err
	}
	return Load(c.Archive(image))
}
