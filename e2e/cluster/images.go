package cluster

import (
	"cmp"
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
		links: map[string]string{pods.Istio.Entrypoint(): "/standin", pods.Linkerd.Entrypoint(): "/standin", "/daprd": "/standin"},
	}
	err := standin.borrow("/bin/xtables-multi", "iptables")
	for _, program := range []string{"sh", "sleep", "prlimit", "setpriv"} {
		err = cmp.Or(err, standin.borrow("/bin/"+program, program))
	}
	extensions, _ := filepath.Glob("/usr/lib/*/xtables/lib*")
	for _, extension := range extensions {
		if regexp.MustCompile(`_(standard|tcp|owner|NAT|DNAT|REDIRECT|REJECT)\.so$`).MatchString(extension) {
			standin.files[extension] = extension
		}
	}
	quits := standin
	quits.config.StopSignal = "SIGQUIT"
	agents := standin
	agents.texts = map[string]string{
		"/bin/ship":                 "#!/bin/sh\nshift\nexec /standin agent \"$@\"\n",
		"/bin/docker-entrypoint.sh": "#!/bin/sh\nexec /standin \"$@\"\n",
	}
	injector := rootfs{files: map[string]string{"/injector": Path("dist/standin/injector")}}
	shell := rootfs{files: map[string]string{}}
	return cmp.Or(err, shell.borrow("/bin/sh", "sh"),
		c.load(shell, pods.NopImage, "/bin/sh", "-c", "exit 0"),
		Load(Path("dist/lastcall.tar")),
		c.load(standin, pods.Image),
		c.load(quits, pods.QuitImage),
		c.load(agents, pods.ShipperImage, "/bin/ship", "--follow"),
		c.load(agents, pods.VaultImage, "docker-entrypoint.sh"),
		c.load(standin, pods.Istio.Image(), pods.Istio.Entrypoint()),
		c.load(standin, pods.Linkerd.Image(), pods.Linkerd.Entrypoint()),
		c.load(injector, pods.InjectorImage, "/injector"))
}

// LoadHAProxy makes an image of this machine's haproxy, with the given configuration.
func (c *Cluster) LoadHAProxy(config string) error {
	path := filepath.Join(c.Scratch, "haproxy.cfg")
	root := rootfs{files: map[string]string{"/haproxy.cfg": path}}
	return cmp.Or(os.WriteFile(path, []byte(config), 0o600), root.borrow("/bin/haproxy", "haproxy"),
		c.load(root, pods.HAProxyImage, "/bin/haproxy", "-W", "-db", "-f", "/haproxy.cfg"))
}

// LoadGrpcurl makes an image of grpcurl, with which to call initd from another pod.
func (c *Cluster) LoadGrpcurl() error {
	root := rootfs{files: map[string]string{}}
	// The shell brings the dynamic loader, which ldd does not list for a Go program that needs only that.
	return cmp.Or(root.borrow("/grpcurl", "grpcurl"), root.borrow("/bin/sh", "sh"), c.load(root, pods.GrpcurlImage, "/grpcurl"))
}

// Swap wraps a mesh's image as a user would, with the installed key, and loads the result.
func (c *Cluster) Swap(mesh pods.Mesh) error { return c.Wrap(mesh.Image(), mesh.SwappedImage()) }

// Wrap is Swap for any image that has been loaded.
func (c *Cluster) Wrap(image, tag string) error {
	wrapped := c.Archive(tag)
	if _, err := Run(nil, Program("kubectl-lastcall"), "wrap-image", c.Archive(image), wrapped, "--tag", tag); err != nil {
		return err
	}
	return Load(wrapped)
}

// Archive is where a loaded image is kept.
func (c *Cluster) Archive(image string) string {
	return filepath.Join(c.Scratch, strings.NewReplacer("/", "-", ":", "-").Replace(image)+".tar")
}

func (c *Cluster) load(root rootfs, image string, entrypoint ...string) error {
	layer, err := root.archive()
	if err != nil {
		return err
	}
	config := root.config
	config.Entrypoint, config.Env = entrypoint, []string{"PATH=/bin:/usr/local/bin"}
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return err
	}
	if built, err = mutate.AppendLayers(built, static.NewLayer(layer, types.DockerUncompressedLayer)); err != nil {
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
