// Package report is the line that initd adds to its container's termination message. initd exits 0
// after a stop whatever its child did, so this is how the controller, and people, learn the rest.
package report

import (
	"encoding/json"
	"strings"
)

const prefix = "initd: "

// Report is what became of a sidecar. Running pods write it, so fields may be added but never change their meaning.
type Report struct {
	// Restarts counts the times that initd started the sidecar again. LastCrash is the code of its latest failure.
	Restarts  uint32 `json:"restarts,omitempty"`
	LastCrash uint8  `json:"lastCrash,omitempty"`
	// ExitCode is the sidecar's own last code, if that is a failure and initd exits with another.
	ExitCode uint8 `json:"exitCode,omitempty"`
	// WorkloadExitCode is set if initd exits with the code of a workload that has failed.
	WorkloadExitCode uint8 `json:"workloadExitCode,omitempty"`
	// Killed is set if the grace ran out.
	Killed bool `json:"killed,omitempty"`
	// FastPath is set if tombstones stopped the sidecar, and ByAnnotation if a token did. The controller cannot see either.
	FastPath     bool `json:"fastPath,omitempty"`
	ByAnnotation bool `json:"byAnnotation,omitempty"`
}

// String returns the line, with no newline.
func (r Report) String() string {
	encoded, _ := json.Marshal(r) // cannot fail for this type
	return prefix + string(encoded)
}

// Find reads the last line of a termination message. It returns the zero Report if that is not initd's.
func Find(message string) Report {
	message = strings.TrimSuffix(message, "\n")
	encoded, found := strings.CutPrefix(message[strings.LastIndexByte(message, '\n')+1:], prefix)
	var r Report
	if !found || json.Unmarshal([]byte(encoded), &r) != nil {
		return Report{}
	}
	return r
}
