package podstate

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/restart"
)

func TestARetryRemovesTheTombstone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "main")
	BeginLife(path, zerolog.Nop()).End(3)
	if found := readTombstone(path); found == nil || found.Code != 3 {
		t.Fatalf("got %+v", found)
	}
	BeginLife(path, zerolog.Nop())
	if readTombstone(path) != nil {
		t.Error("the tombstone is still there")
	}
}

func TestOnlyAWholeRegularFileCounts(t *testing.T) {
	for name, create := range map[string]func(path string) error{
		"empty":     func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"cut short": func(path string) error { return os.WriteFile(path, []byte("0"), 0o600) },
		"too large": func(path string) error { return os.WriteFile(path, []byte("256\n"), 0o600) },
		"pipe":      func(path string) error { return unix.Mkfifo(path, 0o600) },
		"link":      func(path string) error { return os.Symlink("/dev/zero", path) },
		"directory": func(path string) error { return os.Mkdir(path, 0o700) },
	} {
		path := filepath.Join(t.TempDir(), "main")
		if err := create(path); err != nil {
			t.Fatal(err)
		}
		if readTombstone(path) != nil {
			t.Errorf("%s: read as a tombstone", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	checkSeed := property.SoundSeeds(f, "137\n")
	f.Fuzz(func(t *testing.T, content string) {
		code, ok := parse(content)
		checkSeed(t, content, ok)
		if ok && (code < 0 || code > 255 || !strings.HasSuffix(content, strconv.Itoa(int(code))+"\n")) {
			t.Fatalf("read %q as %d", content, code)
		}
	})
}

func TestEndingOf(t *testing.T) {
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
		ending, ended := EndingOf(dependents, (&Pod{dir: dir}).Read)
		if ended != tc.ended || (ending.Code != 0) != tc.failed {
			t.Errorf("%s: got %+v, ended %v", name, ending, ended)
		}
	}
}
