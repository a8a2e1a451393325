package robustness

import "testing"

func TestCheck(t *testing.T) {
	seen := func(phase string, main, proxy *int32) Observation {
		return Observation{Job: "job", Phase: phase, Containers: []Container{{Name: "main", Exit: main}, {Name: "proxy", Exit: proxy}}}
	}
	exit := func(code int32) *int32 { return &code }
	succeeded := seen("Succeeded", exit(0), exit(0))
	deletedEarly := seen("Failed", exit(lostProxy), exit(0))
	deletedEarly.Deleting = true
	for name, tc := range map[string]struct {
		plan                Plan
		history             []Observation
		early, stuck, wrong int
	}{
		"all is well":              {Plan{}, []Observation{seen("Running", nil, nil), seen("Running", exit(0), nil), succeeded}, 0, 0, 0},
		"failed as planned":        {Plan{ExitCode: 3}, []Observation{seen("Failed", exit(3), exit(0))}, 0, 0, 0},
		"stopped while running":    {Plan{}, []Observation{seen("Running", nil, exit(0)), succeeded}, 1, 0, 0},
		"stopped between retries":  {Plan{OnFailure: true}, []Observation{seen("Running", exit(1), exit(0)), succeeded}, 1, 0, 0},
		"the workload noticed":     {Plan{FastPath: true}, []Observation{seen("Failed", exit(lostProxy), exit(0))}, 1, 0, 1},
		"stopped by a deletion":    {Plan{}, []Observation{deletedEarly}, 1, 0, 0},
		"the same, swapped":        {Plan{Swapped: true}, []Observation{deletedEarly}, 0, 0, 0},
		"never stopped":            {Plan{}, []Observation{seen("Running", exit(0), nil)}, 0, 1, 0},
		"never created":            {Plan{}, nil, 0, 1, 0},
		"the proxy fails the pod":  {Plan{}, []Observation{seen("Failed", exit(0), exit(143))}, 0, 0, 1},
		"the exit code is changed": {Plan{ExitCode: 3}, []Observation{seen("Failed", exit(1), exit(0))}, 0, 0, 1},
	} {
		tc.plan.Name = "job"
		f := Check([]Plan{tc.plan}, tc.history)
		if len(f.EarlyStops) != tc.early || len(f.Stuck) != tc.stuck || len(f.WrongPhases) != tc.wrong {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}
