package controller

import (
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

func (f *fixture) expectPanics(want float64) {
	f.Helper()
	if got := testutil.ToFloat64(f.Metrics.Panics); got != want {
		f.Errorf("%v panics were counted, want %v", got, want)
	}
}

func TestAPanicInAWorkerCostsOnlyThatPod(t *testing.T) {
	withController(t, func(f *fixture) {
		f.put("fatal")
		f.put("job")
		f.expect(time.Hour, "job", 1, reason.WorkloadEnded)
		f.expectPanics(1)
	})
}

func TestAPodWhoseNotesPanicIsEndedAllTheSame(t *testing.T) {
	faultyNotes := func(c *Config) { c.Notes = func(*corev1.Pod) []inject.Note { panic("a bug") } }
	withConfiguredController(t, faultyNotes, func(f *fixture) {
		f.put("job")
		f.expect(time.Hour, "job", 1, reason.WorkloadEnded)
		f.expectPanics(1)
	})
}

func TestAPodThatCannotBeSummarizedIsLeftAlone(t *testing.T) {
	faultyProfiles := func(c *Config) { c.Profiles = append(c.Profiles, nil) }
	withConfiguredController(t, faultyProfiles, func(f *fixture) {
		f.put("job")
		f.expect(time.Hour, "job", 0)
		f.Overdue(time.Now())
		f.expectPanics(1)
	})
}
