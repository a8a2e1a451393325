package triggers

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/lastcall/lastcall/internal/names"
)

func TestPollsWhatItCannotWatch(t *testing.T) {
	var log strings.Builder
	checks := 0
	Until(filepath.Join(t.TempDir(), "missing"), zerolog.New(&log), func() bool {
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
