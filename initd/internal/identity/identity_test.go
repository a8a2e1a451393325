package identity

import (
	"strings"
	"testing"

	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/token"
)

func mount(source, point string) string {
	return "912 880 254:0 " + source + " " + point + " rw,relatime - ext4 /dev/vda rw\n"
}

func TestFromMountinfo(t *testing.T) {
	const log = "/dev/termination-log"
	proxy := token.Target{PodUID: "uid-1", Container: "istio-proxy"}
	for name, tc := range map[string]struct {
		mountinfo string
		want      token.Target
	}{
		"usual":                  {mount("/var/lib/kubelet/pods/uid-1/containers/istio-proxy/5f1c", log), proxy},
		"pods on their own disk": {mount("/uid-1/containers/istio-proxy/5f1c", log), proxy},
		"a space in the root":    {mount(`/my\040disk/pods/uid-1/containers/istio-proxy/5f1c`, log), proxy},
		"moved termination log":  {mount("/pods/uid-1/containers/istio-proxy/5f1c", "/tmp/last-words"), proxy},
		"a look-alike comes first": {
			mount("/pods/x/containers/y/z", "/mnt") + mount("/pods/uid-1/containers/istio-proxy/5f1c", log), proxy,
		},
		"after a very long line": {
			mount("/", "/"+strings.Repeat("x", 100_000)) + mount("/pods/uid-1/containers/istio-proxy/5f1c", log), proxy,
		},
		"Docker without Kubernetes":  {mount("/var/lib/docker/containers/0a1b/hosts", "/etc/hosts"), token.Target{}},
		"only the kubelet's volumes": {mount("/var/lib/kubelet/pods/uid-1/etc-hosts", "/etc/hosts"), token.Target{}},
	} {
		if got := fromMountinfo(strings.NewReader(tc.mountinfo)); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
	}
}

func FuzzFromMountinfo(f *testing.F) {
	checkSeed := property.SoundSeeds(f, mount("/pods/u/containers/c/1", "/dev/termination-log"))
	f.Fuzz(func(t *testing.T, mountinfo string) {
		got := fromMountinfo(strings.NewReader(mountinfo))
		checkSeed(t, mountinfo, got != token.Target{})
		if got != (token.Target{}) && !strings.Contains(mountinfo, "/"+got.PodUID+"/containers/"+got.Container+"/") {
			t.Fatalf("made up %+v", got)
		}
	})
}
