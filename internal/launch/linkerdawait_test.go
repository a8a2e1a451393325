package launch

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestLinkerdAwaitsCommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"-S app a":                          "[app a] 4191 true",
		"app a --shutdown --port 1":         "[app a] 1 true",
		"app -Svp1 a":                       "[app a] 1 true",
		"app --port=1 -- -S --":             "[app -S --] 1 false",
		"-- app -S":                         "[app -S] 4191 false",
		"--url tcp://a:1 sh -c - --url -Sx": "[sh -c - --url -Sx] 4191 false",
		"app -p":                            "needs an argument",
		"-V":                                "printed linkerd-await ",
		"app --version":                     "printed linkerd-await ",
	} {
		a, _, _, err := ParseLinkerdAwait(strings.Fields(line), func(string) string { return "" })
		got := fmt.Sprint(a.Command, a.LinkerdPort, a.Shutdown)
		if text, printed := errors.AsType[Help](err); printed {
			got = "printed " + string(text)
		} else if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
