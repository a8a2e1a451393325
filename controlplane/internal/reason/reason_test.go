package reason

import (
	"testing"

	"github.com/lastcall/lastcall/hack/doctable"
)

func TestEveryReasonIsDocumented(t *testing.T) {
	doctable.Check(t, "troubleshooting.md", "Reasons", OfPod.Names())
	doctable.Check(t, "methods.md", "Why a pod got its method", OfMethod.Names())

	var decisions []string
	for _, row := range doctable.Rows(t, "monitoring.md", "Metrics") {
		if row[0] == "`lastcall_webhook_decisions_total`" {
			decisions = row[2].Names()
		}
	}
	doctable.Same(t, decisions, OfAdmission.Names())
}

func TestASubjectStaysText(t *testing.T) {
	if got, want := MethodChosen.Say("%s", "%d", "unused"), "method %s, because %d"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
