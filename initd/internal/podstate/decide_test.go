package podstate

import (
	"testing"
	"time"
)

func in(phases ...Phase) (containers []Container) {
	for _, phase := range phases {
		containers = append(containers, Container{Phase: phase})
	}
	return containers
}

func TestMayStart(t *testing.T) {
	for name, tc := range map[string]struct {
		sidecars        []Container
		waited, timeout time.Duration
		want            bool
	}{
		"no sidecar":                 {want: true},
		"all are ready":              {sidecars: in(Ready, Ready), want: true},
		"one is silent":              {sidecars: in(Ready, Unknown)},
		"one is starting":            {sidecars: in(Running, Ready)},
		"one is stopping":            {sidecars: in(Stopping)},
		"one will be back":           {sidecars: in(Ended)},
		"one stays down":             {sidecars: []Container{{Phase: Ended, StaysDown: true}}, want: true},
		"the timeout is near":        {sidecars: in(Running), waited: time.Minute - 1, timeout: time.Minute},
		"the timeout is over":        {sidecars: in(Running), waited: time.Minute, timeout: time.Minute, want: true},
		"with none it waits forever": {sidecars: in(Running), waited: 1000 * time.Hour},
	} {
		if got := MayStart(tc.sidecars, tc.waited, tc.timeout); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestMayStop(t *testing.T) {
	const patience = 26 * time.Second
	for name, tc := range map[string]struct {
		earlier []Container
		waited  time.Duration
		want    bool
	}{
		"nothing comes earlier":     {want: true},
		"all have ended":            {earlier: in(Ended, Ended), want: true},
		"one is silent":             {earlier: in(Ended, Unknown), waited: patience - 1},
		"one is running":            {earlier: in(Running, Ended), waited: patience - 1},
		"a helper is ready":         {earlier: in(Ended, Ready)},
		"one is stopping":           {earlier: in(Stopping)},
		"silent to the last":        {earlier: in(Unknown), waited: patience, want: true},
		"never told to stop":        {earlier: in(Running), waited: patience, want: true},
		"the kubelet will end that": {earlier: in(Stopping, Unknown), waited: time.Hour},
	} {
		if got := MayStop(tc.earlier, tc.waited, patience); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
