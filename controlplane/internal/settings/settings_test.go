package settings

import (
	"strings"
	"testing"

	"github.com/lastcall/lastcall/hack/doctable"
)

func TestABadFlagIsNamed(t *testing.T) {
	for _, flag := range []string{"--bogus", "--log-level=loud", "--inject-pull-policy=always", "--hold-timeout=0s", "--certificate-lifetime=1s", "stray"} {
		name, _, _ := strings.Cut(flag, "=")
		if _, err := Parse([]string{flag}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}

func TestFlagsAreDocumented(t *testing.T) {
	doctable.Check(t, "configuration.md", "controlplane", doctable.Flags(new(Settings).Flags().FlagUsages()))
}
