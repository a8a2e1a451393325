package cli

import (
	"context"
	"errors"
	"os"

	"github.com/lastcall/lastcall/controlplane/kubectl-lastcall/internal/cluster"
)

func (a *app) connect(ctx context.Context) (*cluster.Cluster, error) {
	loader := a.kube.ToRawKubeConfigLoader()
	// kubectl would fall back on localhost:8080, which only makes for a confusing error.
	raw, err := loader.RawConfig()
	if err == nil && len(raw.Clusters) == 0 && *a.kube.APIServer == "" && os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return nil, errors.New("no cluster is configured: set KUBECONFIG or use --kubeconfig")
	}
	server, err := a.kube.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	return cluster.Connect(ctx, server, a.home, namespace)
}
