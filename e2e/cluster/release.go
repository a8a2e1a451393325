package cluster

import (
	"context"
	_ "embed"
	"strings"

	"github.com/lastcall/lastcall/e2e/pods"
)

// Release is a commit that hack/released.sh builds.
type Release string

//go:embed releases.txt
var releases string

// Releases lists them all, oldest first.
func Releases() (all []Release) {
	for commit := range strings.FieldsSeq(releases) {
		all = append(all, Release(commit))
	}
	return all
}

// Path is that of one of the release's files.
func (r Release) Path(path string) string { return Path(".tools/released/" + string(r) + "/" + path) }

// Image is Lastcall's.
func (r Release) Image() string { return "localhost/lastcall:" + r.tag() }

// SwappedImage is the stand-in for Istio's proxy, after the release's wrap-image.
func (r Release) SwappedImage() string { return "localhost/standin-istio:swapped-by-" + r.tag() }

func (r Release) tag() string { return "release-" + string(r) }

// RenderRelease is Render for a release's chart.
func (c *Cluster) RenderRelease(r Release, values ...string) ([]byte, error) {
	return c.renderChart(r.Path("deploy/chart"), append(values, "image.tag="+r.tag()))
}

// InstallRelease applies manifests that name the release's Image, and then makes its SwappedImage.
func (c *Cluster) InstallRelease(ctx context.Context, r Release, manifests []byte) error {
	if err := Load(r.Path("lastcall.tar")); err != nil {
		return err
	}
	if err := c.Apply(ctx, manifests); err != nil {
		return err
	}
	if err := c.AwaitLastcall(ctx, true); err != nil {
		return err
	}
	return c.wrapWith(r.Path("bin/kubectl-lastcall"), pods.Istio.Image(), r.SwappedImage())
}
