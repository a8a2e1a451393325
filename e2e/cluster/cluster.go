// Package cluster prepares the cluster of $KUBECONFIG for the scenarios, however it was started.
// All that it needs to be told is how to load an image: $E2E_LOAD_IMAGE, followed by an archive.
package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Timeout bounds every wait. It is generous, because only a failure takes this long.
const Timeout = 3 * time.Minute

// Cluster is a connection, and the checkout whose products are under test.
type Cluster struct {
	*kubernetes.Clientset
	Config *rest.Config
	// Minor is 34 for Kubernetes 1.34.
	Minor int
	// Scratch is a directory that Close removes.
	Scratch string

	installed []byte
}

// Connect changes nothing in the cluster.
func Connect() (*Cluster, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).
		ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("no cluster; use `make e2e`: %w", err)
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	c := &Cluster{Config: config}
	c.Clientset, err = kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	version, err := c.ServerVersion()
	if err != nil {
		return nil, err
	}
	c.Minor, err = strconv.Atoi(strings.TrimSuffix(version.Minor, "+"))
	if err != nil {
		return nil, err
	}
	c.Scratch, err = os.MkdirTemp("", "lastcall-e2e")
	return c, err
}

// Close removes the scratch directory.
func (c *Cluster) Close() { _ = os.RemoveAll(c.Scratch) }

// Path resolves a path in the checkout.
func Path(relative string) string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, relative)
}

// Program is the path of one of our programs, as the Makefile builds it for Linux.
func Program(name string) string { return Path("dist/linux-" + runtime.GOARCH + "/" + name) }

// Run returns a command's standard output. Its error holds the standard error.
func Run(stdin []byte, command ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	ctx, cancel := context.WithTimeout(context.Background(), 3*Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w: %s", strings.Join(command, " "), err, &stderr)
	}
	return stdout.String(), nil
}

// Kill ends a command that has been started, and waits for it.
func Kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have ended
	_ = cmd.Wait()
}

// Eventually returns nil once attempt does, or else attempt's last error.
func Eventually(attempt func() error) (err error) {
	_ = wait.PollUntilContextTimeout(context.Background(), 200*time.Millisecond, Timeout, true, func(context.Context) (bool, error) {
		err = attempt()
		return err == nil, nil
	})
	return err
}

// Namespace creates one whose name starts with prefix, and waits until it can hold pods.
func (c *Cluster) Namespace(ctx context.Context, prefix string, labels map[string]string) (string, error) {
	namespace, err := c.CoreV1().Namespaces().Create(ctx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-", Labels: labels}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return namespace.Name, c.ServiceAccount(ctx, namespace.Name)
}

// ServiceAccount creates the default one, which is quicker than waiting for the controller manager.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace string) error {
	_, err := c.CoreV1().ServiceAccounts(namespace).Create(ctx,
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// AwaitPod returns the first pod that the selectors match and that is ready, as soon as the watch shows it.
func (c *Cluster) AwaitPod(
	ctx context.Context, namespace string, selectors metav1.ListOptions, ready func(*corev1.Pod) bool,
) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	for ctx.Err() == nil {
		list, err := c.CoreV1().Pods(namespace).List(ctx, selectors)
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			if ready(&list.Items[i]) {
				return &list.Items[i], nil
			}
		}
		fromThere := selectors
		fromThere.ResourceVersion = list.ResourceVersion
		watcher, err := c.CoreV1().Pods(namespace).Watch(ctx, fromThere)
		if err != nil {
			return nil, err
		}
		for event := range watcher.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && ready(pod) {
				watcher.Stop()
				return pod, nil
			}
		}
	}
	return nil, ctx.Err()
}

// Kubeconfig returns a kubeconfig for a server that asks for no credentials.
func Kubeconfig(server string) []byte {
	return fmt.Appendf(nil,
		`{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q}}]}`, server)
}
