package report

import (
	"testing"

	"github.com/lastcall/lastcall/hack/property"
)

func TestFind(t *testing.T) {
	full := Report{Restarts: 2, LastCrash: 7, ExitCode: 137, Killed: true, FastPath: true}
	for message, want := range map[string]Report{
		full.String() + "\n":                     full,
		"the sidecar's own\n" + full.String():    full,
		`initd: {"restarts":1,"newer":"field"}`:  {Restarts: 1},
		full.String() + "\nsomething came later": {},
		`initd: {"restarts":-1,"killed":true}`:   {},
		`initd: {"restarts":1`:                   {},
		"initd: cannot run":                      {},
		"":                                       {},
	} {
		if got := Find(message); got != want {
			t.Errorf("%q: got %+v, want %+v", message, got, want)
		}
	}
}

func FuzzFind(f *testing.F) {
	checkSeed := property.SoundSeeds(f, "own\n"+Report{Restarts: 1, Killed: true}.String())
	f.Fuzz(func(t *testing.T, message string) {
		found := Find(message)
		checkSeed(t, message, found != Report{})
		if Find(message+"\n"+found.String()) != found {
			t.Errorf("%+v does not survive being written", found)
		}
	})
}
