package config

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/lastcall/lastcall/controlplane/internal/installation"
	"github.com/lastcall/lastcall/hack/doctable"
)

func TestABadFlagIsNamed(t *testing.T) {
	for _, flag := range []string{"--bogus", "--log-level=loud", "--inject-pull-policy=always", "--hold-timeout=0s",
		"--certificate-lifetime=1s", "stray", "--webhook", "--replace-route", "--replace-route=yes",
		"--native-sidecars=yes", "--default=grace", "--default=grace=soon", "--default=grase=1", "--inject-pull-secrets=A B"} {
		name, _, _ := strings.Cut(flag, "=")
		if _, err := Parse([]string{flag}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestFlagsAreDocumented(t *testing.T) {
	doctable.CheckDefaults(t, "configuration.md", "controlplane", doctable.Flags(new(Config).Flags().FlagUsages()))
}

func TestWhenSidecarsMayBeNative(t *testing.T) {
	for _, tc := range []struct {
		setting      NativeSidecars
		version      string
		on, complain bool
	}{
		{"auto", "v1.31.9-gke.1", false, false},
		{"auto", "v1.32.0-eks-1a2b3c", true, false},
		{"auto", "", false, true},
		{"true", "v1.29.0+k3s1", true, false},
		{"true", "v1.27.16", false, true},
		{"false", "v1.34.3", false, false},
	} {
		if on, err := tc.setting.On(tc.version); on != tc.on || (err != nil) != tc.complain {
			t.Errorf("%+v: got %v, %v", tc, on, err)
		}
	}
}

func TestShippedIsWhatTheManifestSets(t *testing.T) {
	manifest, err := os.ReadFile("../../../deploy/install.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var args []string
	for _, match := range regexp.MustCompile(`(?m)^ +- (--.*)$`).FindAllSubmatch(manifest, -1) {
		args = append(args, string(match[1]))
	}
	installed, err := Parse(args)
	if err != nil {
		t.Fatal(err)
	}
	installed.TakeImages(installation.DefaultImage, "")
	installed.ProfilesFile, installed.ReplicaSet = "", Shipped().ReplicaSet
	if !reflect.DeepEqual(installed, Shipped()) {
		t.Errorf("the manifest has %+v", installed)
	}
}
