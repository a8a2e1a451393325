package lean

import (
	"os"
	"slices"
	"strings"
)

// The Go runtime reads GOMEMLIMIT and GODEBUG before any Go code runs, and dies of a value such as 512Mi.
// They are meant for the child. So the Makefile has the linker start initd at initd_entry, in the assembly
// files beside this one, which hides them by overwriting the first letter of their names with hiddenG.
const hiddenG = "\x01"

func isHidden(variable string) bool {
	return strings.HasPrefix(variable, hiddenG+"OMEMLIM") || strings.HasPrefix(variable, hiddenG+"ODEBUG=")
}

// revealVariables builds the environment anew, to keep its order.
func revealVariables() {
	environment := os.Environ()
	if !slices.ContainsFunc(environment, isHidden) {
		return
	}
	os.Clearenv()
	for _, variable := range environment {
		if isHidden(variable) {
			variable = "G" + variable[len(hiddenG):]
		}
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value) // fails only for an empty name
	}
}
