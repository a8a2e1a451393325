package cluster

import (
	"context"

	"github.com/lastcall/lastcall/e2e/pods"
)

// Images of the last release, which hack/released.sh builds.
const (
	ReleasedImage = "localhost/lastcall:released"
	// SwappedByRelease is the stand-in for Istio's proxy, after the release's wrap-image.
	SwappedByRelease = "localhost/standin-istio:swapped-by-release"
)

// Released is the path of a file of the last release.
func Released(path string) string { return Path(".tools/released/" + path) }

// RenderRelease is Render for the release's chart.
func (c *Cluster) RenderRelease(values ...string) ([]byte, error) {
	return c.renderChart(Released("deploy/chart"), append(values, "image.tag=released"))
}

// InstallRelease applies manifests that name ReleasedImage, and then makes SwappedByRelease.
func (c *Cluster) InstallRelease(ctx context.Context, manifests []byte) error {
	if err := Load(Released("lastcall.tar")); err != nil {
		return err
	}
	if err := c.Apply(ctx, manifests); err != nil {
		return err
	}
	if err := c.AwaitLastcall(ctx, true); err != nil {
		return err
	}
	return c.wrapWith(Released("bin/kubectl-lastcall"), pods.Istio.Image(), SwappedByRelease)
}
