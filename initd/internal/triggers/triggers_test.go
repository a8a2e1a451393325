package triggers

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/proto/names"
	"github.com/lastcall/lastcall/proto/restart"
)

func TestReadEnding(t *testing.T) {
	dependents := []restart.Dependent{
		{Name: "once", Policy: restart.Policy{Mode: restart.Never, Rules: []restart.Rule{{Operator: "In", ExitCodes: []int32{42}}}}},
		{Name: "retried", Policy: restart.Policy{Mode: restart.OnFailure}},
		{Name: "agent", Policy: restart.Policy{Mode: restart.Never}, Sidecar: true},
	}
	for name, tc := range map[string]struct {
		codes         map[string]int
		ended, failed bool
	}{
		"all done":             {map[string]int{"once": 0, "retried": 0, "agent": 0}, true, false},
		"one still runs":       {map[string]int{"once": 0, "agent": 0}, false, false},
		"between retries":      {map[string]int{"once": 0, "retried": 1, "agent": 0}, false, false},
		"a rule restarts it":   {map[string]int{"once": 42, "retried": 0, "agent": 0}, false, false},
		"failed for good":      {map[string]int{"once": 3, "retried": 0, "agent": 0}, true, true},
		"only the agent fails": {map[string]int{"once": 0, "retried": 0, "agent": 1}, true, false},
	} {
		dir := t.TempDir()
		for container, code := range tc.codes {
			if err := os.WriteFile(filepath.Join(dir, container), fmt.Appendln(nil, code), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if ending, ended := readEnding(dir, dependents); ended != tc.ended || ending.Failed != tc.failed {
			t.Errorf("%s: got %+v, ended %v", name, ending, ended)
		}
	}
}

func TestPollsWhatItCannotWatch(t *testing.T) {
	var log strings.Builder
	checks := 0
	until(filepath.Join(t.TempDir(), "missing"), zerolog.New(&log), func() bool {
		checks++
		return checks == 2
	})
	if strings.Count(log.String(), "polling instead") != 1 {
		t.Errorf("log: %s", &log)
	}
}

// No other annotation's value can pass for ours, whatever it holds.
func FuzzParseAnnotations(f *testing.F) {
	f.Add("x\nlastcall.dev/stop=\"forged\"", "real")
	f.Fuzz(func(t *testing.T, other, ours string) {
		parseAnnotations(strings.NewReader(other))
		got := parseAnnotations(strings.NewReader(fmt.Sprintf("%s=%q\nnote=%q", names.Stop, ours, other)))
		if len(got) != 1 || got[names.Stop] != ours {
			t.Fatalf("got %q", got)
		}
	})
}
