package profile

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall/lastcall/internal/human"
)

// OwnedPods picks out the pods of a tool. Any one field is enough.
type OwnedPods struct {
	// PodSelector is a label selector, as kubectl's -l takes it.
	PodSelector string `json:"podSelector"`
	// OwnerKinds are kinds of object that own such pods directly.
	OwnerKinds []string `json:"ownerKinds"`
	// Annotations are keys that such pods have.
	Annotations []string `json:"annotations"`

	selector labels.Selector
}

func (o *OwnedPods) isSet() bool {
	return o.PodSelector != "" || len(o.OwnerKinds)+len(o.Annotations) > 0
}

func (o *OwnedPods) compile(field string) (err error) {
	o.selector = labels.Nothing()
	if o.PodSelector == "" {
		return nil
	}
	o.selector, err = labels.Parse(o.PodSelector)
	if err != nil || o.selector.Empty() {
		return fmt.Errorf("%s.podSelector %s is not a label selector such as example.com/task or app=runner",
			field, human.Quote(o.PodSelector))
	}
	return nil
}

func (o *OwnedPods) matches(pod *metav1.ObjectMeta) bool {
	if !o.isSet() {
		return false
	}
	owns := func(owner metav1.OwnerReference) bool { return slices.Contains(o.OwnerKinds, owner.Kind) }
	isOnPod := func(key string) bool { return metav1.HasAnnotation(*pod, key) }
	return o.selector.Matches(labels.Set(pod.Labels)) || slices.ContainsFunc(pod.OwnerReferences, owns) ||
		slices.ContainsFunc(o.Annotations, isOnPod)
}

// Manager returns the profile that says to leave a pod alone, or nil.
func (s Set) Manager(pod *metav1.ObjectMeta) *Profile {
	return s.find(func(p *Profile) bool { return p.LeaveAlone.matches(pod) })
}

// AgainstNative returns the profile that says to keep a pod's sidecars among its ordinary containers, or nil.
func (s Set) AgainstNative(pod *metav1.ObjectMeta) *Profile {
	return s.find(func(p *Profile) bool { return p.NotNative.matches(pod) })
}

// AgainstReplacing returns the profile that says to replace no image of a pod, or nil.
func (s Set) AgainstReplacing(pod *metav1.ObjectMeta) *Profile {
	return s.find(func(p *Profile) bool { return p.NotReplaced.matches(pod) })
}

// AgainstReordering returns the profile that says to leave a pod's first container first, or nil.
func (s Set) AgainstReordering(pod *metav1.ObjectMeta) *Profile {
	return s.find(func(p *Profile) bool { return p.NotReordered.matches(pod) })
}
