package profile

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall/lastcall/proto/human"
)

// LeaveAlone picks out the pods of a tool that must not have them changed. Either field is enough.
type LeaveAlone struct {
	// PodSelector is a label selector, as kubectl's -l takes it.
	PodSelector string `json:"podSelector"`
	// OwnerKinds are kinds of object that own such pods directly.
	OwnerKinds []string `json:"ownerKinds"`

	selector labels.Selector
}

func (l *LeaveAlone) isSet() bool { return l.PodSelector != "" || len(l.OwnerKinds) > 0 }

func (l *LeaveAlone) compile() (err error) {
	l.selector = labels.Nothing()
	if l.PodSelector == "" {
		return nil
	}
	if l.selector, err = labels.Parse(l.PodSelector); err != nil || l.selector.Empty() {
		return fmt.Errorf("leaveAlone.podSelector %s is not a label selector such as example.com/task or app=runner", human.Quote(l.PodSelector))
	}
	return nil
}

func (l *LeaveAlone) matches(pod *metav1.ObjectMeta) bool {
	if !l.isSet() {
		return false
	}
	owns := func(owner metav1.OwnerReference) bool { return slices.Contains(l.OwnerKinds, owner.Kind) }
	return l.selector.Matches(labels.Set(pod.Labels)) || slices.ContainsFunc(pod.OwnerReferences, owns)
}

// Manager returns the profile that says to leave a pod alone, or nil.
func (s Set) Manager(pod *metav1.ObjectMeta) *Profile {
	return s.find(func(p *Profile) bool { return p.LeaveAlone.matches(pod) })
}
