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
		outlived []Container
		waited   time.Duration
		want     bool
	}{
		"it outlives nothing":       {want: true},
		"all have ended":            {outlived: in(Ended, Ended), want: true},
		"one is silent":             {outlived: in(Ended, Unknown), waited: patience - 1},
		"one is running":            {outlived: in(Running, Ended), waited: patience - 1},
		"a helper is ready":         {outlived: in(Ended, Ready)},
		"one is stopping":           {outlived: in(Stopping)},
		"silent to the last":        {outlived: in(Unknown), waited: patience, want: true},
		"never told to stop":        {outlived: in(Running), waited: patience, want: true},
		"the kubelet will end that": {outlived: in(Stopping, Unknown), waited: time.Hour},
	} {
		if got := MayStop(tc.outlived, tc.waited, patience); got != tc.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
