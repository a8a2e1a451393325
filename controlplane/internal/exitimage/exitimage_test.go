package exitimage

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/profile"
)

func TestWhichContainersItCanRunIn(t *testing.T) {
	for container, want := range map[string]Fit{
		"args: [/anything]":                        Fits,
		"command: [/bin/sh, -c, anything]":         Fits,
		"command: [bash]":                          Fits,
		"command: [/cloud_sql_proxy]":              Fits,
		"command: [./daprd]":                       Fits,
		"command: [telegraf]":                      Fits,
		"command: [tail, -f]":                      Fits,
		"command: [/bin/sleep]":                    Fits,
		"command: [redis-server]":                  Fits,
		"command: [/fluent-bit/bin/fluent-bit]":    Fits,
		"command: [/bin/ship]":                     LacksCommand,
		"command: [ship]":                          LacksCommand,
		"command: ['']":                            LacksCommand,
		"command: [$(SHELL)]":                      LacksCommand,
		"command: [./daprd], workingDir: /app":     LacksCommand,
		"command: [/.lastcall/bin/initd, --, sh]":  LacksCommand,
		"command: [sh], env: [{name: PATH}]":       Fits,
		"command: [/bin/sh], env: [{name: PATH}]":  Fits,
		"volumeMounts: [{mountPath: /bin}]":        Fits,
		"volumeMounts: [{mountPath: /proxy-data}]": Fits,
		"volumeMounts: [{mountPath: /proxy}]":      Hidden,
		"volumeMounts: [{mountPath: /otelcol/a}]":  Hidden,
		"volumeMounts: [{mountPath: /}]":           Hidden,

		"command: [/bin/sh], volumeMounts: [{mountPath: /bin/}]": Hidden,
		"command: [sh], volumeMounts: [{mountPath: /usr/local}]": Hidden,

		"command: [sh], env: [{name: PATH, value: '/tools:/bin'}], volumeMounts: [{mountPath: /tools}]": Hidden,
	} {
		c := &corev1.Container{}
		if err := yaml.Unmarshal([]byte("{"+container+"}"), c); err != nil {
			t.Fatal(err)
		}
		if got := FitOf(c); got != want {
			t.Errorf("%s: got %d, want %d", container, got, want)
		}
	}
}

func TestARehearsalRunsNoRealProgramThatAnUnseenPathLeadsTo(t *testing.T) {
	for container, want := range map[string]string{
		"command: [sh, -c, work]":                           "sh -c work",
		"command: [/bin/sh, -c, work], envFrom: [{}]":       "/bin/sh -c work",
		"command: [sh, -c, work], envFrom: [{}]":            "sh --lastcall-rehearsal -c work",
		"command: [sh], env: [{name: PATH, valueFrom: {}}]": "sh --lastcall-rehearsal",
	} {
		c := &corev1.Container{}
		if err := yaml.Unmarshal([]byte("{"+container+"}"), c); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(RehearsalCommand(c), " "); got != want {
			t.Errorf("%s: got %q", container, got)
		}
	}
}

func TestItHasEveryBuiltInProfilesProgram(t *testing.T) {
	for _, p := range profile.Builtin() {
		if command, ok := p.Command(nil); ok && FitOf(&corev1.Container{Command: command}) != Fits {
			t.Errorf("%s cannot run %q", p.Name, command)
		}
	}
	for _, link := range Links() {
		for _, other := range Links() {
			if strings.HasPrefix(other, link+"/") {
				t.Errorf("%s is a link, and the directory of %s", link, other)
			}
		}
	}
}

func TestTheExitImageFollowsOurs(t *testing.T) {
	for _, tc := range [][3]string{
		{"host:5000/lastcall:v1", "sha256:e", "host:5000/lastcall:v1-exit"},
		{"host:5000/lastcall", "", "host:5000/lastcall:latest-exit"},
		{"host/lastcall@sha256:a", "sha256:e", "host/lastcall@sha256:e"},
		{"host/lastcall@sha256:a", "", ""},
	} {
		if got := Beside(tc[0], tc[1]); got != tc[2] {
			t.Errorf("%q: got %q", tc, got)
		}
	}
}
