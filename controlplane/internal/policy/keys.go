package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// writtenByUs are the annotations that are no settings.
var writtenByUs = []string{names.Stop, names.Injected, names.Warnings, names.Replaced}

var withoutSeparators = strings.NewReplacer("-", "", "_", "")

// isMeantForUs also accepts a key whose domain is only nearly ours, such as lastcall.io.
func isMeantForUs(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	return domain == "lastcall" || strings.HasPrefix(withoutSeparators.Replace(domain), "lastcall.")
}

func unknownKey(key string) error {
	_, name, _ := strings.Cut(strings.ToLower(key), "/")
	name = withoutSeparators.Replace(name)
	for _, known := range Table {
		if strings.HasPrefix(name, strings.TrimPrefix(known.Key, names.Prefix)[:3]) {
			return fmt.Errorf("unknown key; did you mean %s?", known.Key)
		}
	}
	return errors.New("unknown key")
}

// Misplaced warns of our settings on an object such as a Job, which its pods do not inherit.
func Misplaced(kind string, object, podTemplate *metav1.ObjectMeta) (warnings []string) {
	effective := Ours(podTemplate)
	for _, key := range slices.Sorted(maps.Keys(Ours(object))) {
		if _, alsoThere := effective[key]; !alsoThere && len(warnings) < maxWarnings {
			warnings = append(warnings, fmt.Sprintf("%s has no effect on the %s itself; move it to the pod template's metadata",
				human.Quote(key), kind))
		}
	}
	return warnings
}
