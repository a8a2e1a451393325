package human

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcall/lastcall/hack/property"
)

func TestBool(t *testing.T) {
	for text, want := range map[string]bool{"True": true, "  yes  ": true, `"1"`: true, "False": false, "OFF": false} {
		if got, err := Bool(text); err != nil || got != want {
			t.Errorf("Bool(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "flase", "2", "true false"} {
		if _, err := Bool(text); err == nil {
			t.Errorf("Bool(%q) was accepted", text)
		}
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, " 30S ": 30 * time.Second, "30 s": 30 * time.Second, "0": 0,
		"1.5": 1500 * time.Millisecond, "1m 30s": 90 * time.Second, "1d": 24 * time.Hour,
	} {
		if got, err := Duration(text, 24*time.Hour); err != nil || got != want {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a duration", "soon": "not a duration", "1,5": "not a duration", "1 30s": "not a duration",
		"-1": "negative", "25h": "limit", "2d": "limit", "200000d": "limit",
	} {
		if _, err := Duration(text, 24*time.Hour); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Duration(%q) = %v; want an error with %q", text, err, want)
		}
	}
}

func TestList(t *testing.T) {
	for _, text := range []string{" a, b ,\nc,", `"a,b,c"`, `"a", "b", 'c', ""`} {
		if got := List(text); !slices.Equal(got, []string{"a", "b", "c"}) {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func FuzzDuration(f *testing.F) {
	checkSeed := property.SoundSeeds(f, "1m 30s", "30")
	f.Add("3d")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Duration(text, time.Hour)
		checkSeed(t, text, err == nil)
		if d < 0 || d > time.Hour {
			t.Fatalf("%v is out of range", d)
		}
		if err != nil && strings.ContainsAny(err.Error(), "\n\x1b") {
			t.Fatalf("the error holds control characters: %q", err)
		}
	})
}
