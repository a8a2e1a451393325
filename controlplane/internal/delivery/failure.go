package delivery

import (
	"errors"
	"fmt"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/reason"
)

// Failure is a call that did not get through.
type Failure struct {
	Reason reason.Reason
	// Message names the cause and the fix.
	Message string
	// NoInitd is set if no initd listens for that sidecar, as opposed to one that we cannot reach.
	NoInitd bool
}

// adviceForNoInitd says how to end this pod, and how to spare the next.
func (s *Sender) adviceForNoInitd() string {
	const thisPod = "`kubectl lastcall rescue` ends this pod, unless that may fail it. "
	switch {
	case !s.Webhook:
		return thisPod + "For new pods, turn on the webhook or swap the image with `kubectl lastcall wrap-image`"
	case s.DryRun:
		return thisPod + "Outside a dry run the webhook would inject a new pod like this one, unless a NotWrapped Event says why not"
	}
	return thisPod + "It has a NotWrapped Event if the webhook could not wrap it. " +
		"Otherwise it is older than Lastcall, or the webhook missed it: run `kubectl lastcall check`"
}

func (s *Sender) explain(err error, address string, sidecar policy.Container) *Failure {
	// Whatever listens on the port wrote this text.
	cause := fmt.Sprintf("%.160q", status.Convert(err).Message())
	code := status.Code(err)
	mayLackInitd := sidecar.Sidecar.Initd != policy.InjectedInitd
	nobodyAnswers := errors.Is(err, syscall.ECONNREFUSED) || code == codes.PermissionDenied || code == codes.Unimplemented
	switch {
	case code == codes.Unauthenticated:
		return &Failure{Reason: reason.Refused, Message: reason.Refused.Say(sidecar.Name) + ": " + cause +
			". Run `kubectl lastcall stop` to end this pod, and check that its image holds a key from `kubectl lastcall keys`"}
	case mayLackInitd && nobodyAnswers:
		return &Failure{Reason: reason.NoInitd, NoInitd: true, Message: fmt.Sprintf(
			"no initd in %s: none answers for it at %s. %s", sidecar.Name, address, s.adviceForNoInitd())}
	case mayLackInitd && code == codes.Unavailable:
		// A proxy takes the connection and drops it, whether or not there is an initd behind it.
		return &Failure{Reason: reason.NoInitd, Message: fmt.Sprintf(
			"no initd in %s, or the mesh intercepts %s. If the image holds initd, add that port to the mesh's skip list. %s",
			sidecar.Name, address, s.adviceForNoInitd())}
	}
	fix := "Let the controlplane reach that port"
	if s.Pods == nil {
		fix += ", or turn on the annotation route"
	}
	return &Failure{Reason: reason.Unreachable, Message: fmt.Sprintf(
		"cannot reach initd in %s at %s: %s. %s; `kubectl lastcall stop` ends this pod", sidecar.Name, address, cause, fix)}
}
