package profile

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAServerIsKnownByWhatItRuns(t *testing.T) {
	const work = ""
	for container, want := range map[string]string{
		"image: 'redis:7'": "Redis",
		"image: registry.example/mirror/redis, args: [--save]":                  "Redis",
		"image: ours, command: [/usr/bin/tini, --, redis-server, a.conf]":       "Redis",
		"image: postgres, args: [postgres, -c, fsync=off]":                      "PostgreSQL",
		"image: postgres, command: [docker-entrypoint.sh], args: [-c, a=b]":     "PostgreSQL",
		"image: fluent/fluent-bit, command: [/fluent-bit/bin/fluent-bit]":       "Fluent Bit",
		"image: timberio/vector@sha256:0, args: [--config, a]":                  "Vector",
		"image: nginx, command: [sh, -ec, 'cd /; A=/b exec nginx 2>&1']":        "nginx",
		"command: [/.lastcall/bin/initd, await, --, envoy]":                     "Envoy",
		"args: [/bin/sh, -c, 'touch /a && tail -n+1 -F /a']":                    "tail -f",
		"command: [sh, -c, 'until [ -f /a ]; do sleep 1; done; tail -f /a']":    "tail -f",
		"command: [sleep, infinity]":                                            "a long sleep",
		"command: [bash, -c], args: ['trap : TERM INT; sleep infinity & wait']": "a long sleep",

		"image: postgres, args: [pg_dump]":                           work,
		"image: postgres, command: [docker-entrypoint.sh, pg_dump]":  work,
		"image: postgres, command: [sh, -c, pg_dump -h postgres]":    work,
		"image: postgres, command: [sh, -c, 'postgres & ./migrate']": work,
		"image: redis, command: [redis-cli, --rdb, a]":               work,
		"image: redis, command: [sh, /scripts/load.sh]":              work,
		"image: team/redis-backup":                                   work,
		"command: [tail, -n, '5', my-file]":                          work,
		"command: [sleep, '30']":                                     work,
		"command: [sh, -c, 'sleep 1h; upload']":                      work,
		"command: [sh, -c, 'tail -f /a | upload']":                   work,
		"command: [sh, -c]":                                          work,
	} {
		c := &corev1.Container{}
		if err := yaml.Unmarshal([]byte("{"+container+"}"), c); err != nil {
			t.Fatal(err)
		}
		if got := ServerIn(c); got != want {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
}
