//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"

	"github.com/lastcall/lastcall/e2e/cluster"
	"github.com/lastcall/lastcall/e2e/pods"
)

// release builds the last commit in a new clone, with that umask, pushes it, and returns the folder of its files.
func release(t *testing.T, registry, umask string) (folder, output string) {
	clone := t.TempDir()
	output = run(t, "sh", "-ec", `umask $1; git clone --quiet --shared "$2" "$3"; ln -s "$2/.tools" "$3"/
		make --silent --no-print-directory -C "$3" dist push VERSION=v9.8.7 REGISTRY=$4 PLATFORMS=linux-$5 2>&1`,
		"sh", umask, cluster.Path(""), clone, registry, runtime.GOARCH)
	return filepath.Join(clone, "dist/release"), output
}

func TestARelease(t *testing.T) {
	must(t, kube.Uninstall(t.Context()))
	registry := serveRegistry(t, false).Host + "/team"
	folder, output := release(t, registry, "022")
	if _, again := release(t, registry, "077"); again != output {
		t.Errorf("two builds differ:\n%s\n%s", output, again)
	}
	run(t, "sh", "-ec", `cd "$0"; sha256sum --check checksums.txt`, folder)
	archive := filepath.Join(folder, "lastcall_v9.8.7_linux_"+runtime.GOARCH+".tar.gz")
	if link := regexp.MustCompile(`(?m)^[^-d].*`).FindString(run(t, "tar", "-tvzf", archive)); link != "" {
		t.Errorf("krew unpacks only files and folders: %s", link)
	}
	materials, err := os.ReadFile(filepath.Join(folder, "lastcall_v9.8.7_linux_"+runtime.GOARCH+".cdx.json"))
	must(t, err)
	contains(t, string(materials), "pkg:golang/google.golang.org/grpc@v", "pkg:golang/k8s.io/client-go@v", "pkg:golang/stdlib@1.")

	jobsComplete := func(t *testing.T, image string) {
		must(t, kube.AwaitLastcall(t.Context(), true))
		s := injectedIstio.newScenario(t)
		s.job("job", s.work("main", ""))
		s.job("replaced", pods.Work("main", ""), leftAsItIs)
		contains(t, s.succeeds("job").Spec.String(), image)
		s.succeeds("replaced")
	}
	digest := func(of string) string { return regexp.MustCompile(of + `(sha256:\w+)`).FindStringSubmatch(output)[1] }

	t.Run("the chart, by digest", func(t *testing.T) {
		helm(t, "install", "lastcall", "oci://"+registry+"/charts/lastcall@"+digest("Digest: "), "--plain-http", "--create-namespace",
			"--set=image.digest="+digest(":v9.8.7@"))
		defer helm(t, "uninstall", "lastcall")
		jobsComplete(t, registry+"/lastcall@"+digest(":v9.8.7@"))
	})
	t.Run("the kustomize base", func(t *testing.T) {
		must(t, kube.Uninstall(t.Context()))
		base := t.TempDir()
		run(t, "tar", "-xzf", filepath.Join(folder, "lastcall_v9.8.7_kustomize.tar.gz"), "-C", base, "--strip-components=1")
		run(t, "kubectl", "apply", "-k", base)
		defer run(t, "kubectl", "delete", "-k", base, "-l", "app.kubernetes.io/name=lastcall")
		jobsComplete(t, registry+"/lastcall:v9.8.7")
	})
}
