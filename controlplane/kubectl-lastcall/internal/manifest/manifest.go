// Package manifest patches the pod templates in Kubernetes manifests of any kind.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lastcall/lastcall/controlplane/internal/inject"
	"github.com/lastcall/lastcall/controlplane/internal/policy"
	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
)

// maxDepth is deeper than any kind keeps a pod template. Deeper content passes through unread.
const maxDepth = 16

// Template is a pod, or a template for one, and what surrounds it.
type Template struct {
	Pod *corev1.Pod
	// Object names the object that holds it, as in job/nightly.
	Object, Kind, Namespace string
	// Enclosing has our annotations from every level above it, which the pod does not inherit.
	Enclosing metav1.ObjectMeta
	// Job has the podFailurePolicy that stands beside the template, if any.
	Job policy.Job
}

// Planner returns the patch for one template.
type Planner func(Template) []inject.Operation

// Patch applies plan to each pod in m. A document or an item that needs no change stays as it was written.
func (m *Manifest) Patch(plan Planner) (err error) {
	if m.list == nil {
		m.document, err = patchDocument(m.document, Template{}, "", plan)
		return err
	}
	var within Template
	if m.list.kind != "" { // the items of a JobList need not say their kind
		within = Template{Object: strings.ToLower(m.list.kind) + "/", Kind: m.list.kind}
	}
	for i, item := range m.list.items {
		m.list.items[i], err = patchDocument(item, within, m.list.indent, plan)
		if err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func patchDocument(d yamldoc.Document, within Template, indent string, plan Planner) (yamldoc.Document, error) {
	if d.JSON == nil {
		return d, nil
	}
	s := search{plan: plan}
	if err := s.visit(d.JSON, "", within, 0); err != nil || len(s.operations) == 0 {
		return d, err
	}
	encoded, _ := json.Marshal(s.operations) // cannot fail for this type
	patch, err := jsonpatch.DecodePatch(encoded)
	if err != nil {
		return d, err
	}
	d.JSON, err = patch.Apply(d.JSON)
	if err != nil {
		return d, err
	}
	text, err := yamldoc.FromJSON(d.JSON, d.Text)
	if d.Text = text; indent != "" {
		d.Text = filledLine.ReplaceAll(text, []byte(indent+"$0"))
	}
	return d, err
}

// filledLine is a line with something on it. In YAML, Unicode's line and paragraph separators end a line too.
var filledLine = regexp.MustCompile(`[^\n\x{2028}\x{2029}]+`)

type search struct {
	plan       Planner
	operations []inject.Operation
}

// visit goes by shape, not by kind, so that lists and custom resources need no special case.
func (s *search) visit(value json.RawMessage, path string, within Template, depth int) error {
	if depth > maxDepth {
		return nil
	}
	var items []json.RawMessage
	var fields map[string]json.RawMessage
	switch {
	case bytes.HasPrefix(value, []byte("[")) && json.Unmarshal(value, &items) == nil:
		for i, item := range items {
			if err := s.visit(item, fmt.Sprintf("%s/%d", path, i), within, depth+1); err != nil {
				return err
			}
		}
	case json.Unmarshal(value, &fields) == nil && (within.Object != "" || fields["kind"] != nil):
		return s.visitObject(value, fields, path, within, depth)
	case within.Object == "":
		return errors.New("it is not a Kubernetes object, because it has no kind")
	}
	return nil
}

func (s *search) visitObject(value json.RawMessage, fields map[string]json.RawMessage, path string, within Template, depth int) error {
	var header struct {
		Kind     string
		Metadata struct {
			Name, GenerateName, Namespace string
			Labels, Annotations           map[string]string
		}
		Spec             struct{ Containers []json.RawMessage }
		PodFailurePolicy batchv1.PodFailurePolicy
	}
	_ = json.Unmarshal(value, &header) // another shape only means that this is no pod
	if header.Kind != "" && fields["apiVersion"] != nil || within.Object == "" {
		name := cmp.Or(header.Metadata.Name, header.Metadata.GenerateName)
		within = Template{
			Object: strings.ToLower(header.Kind) + "/" + name, Kind: header.Kind,
			Namespace: cmp.Or(header.Metadata.Namespace, within.Namespace),
		}
	}
	if len(header.Spec.Containers) == 0 {
		within.Job.FailureRules = header.PodFailurePolicy.Rules
		if ours := policy.Ours(&metav1.ObjectMeta{Labels: header.Metadata.Labels, Annotations: header.Metadata.Annotations}); ours != nil {
			within.Enclosing.Annotations = labels.Merge(within.Enclosing.Annotations, ours)
		}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if key == "status" || key == "metadata" {
				continue
			}
			if err := s.visit(fields[key], path+"/"+inject.EscapePath(key), within, depth+1); err != nil {
				return err
			}
		}
		return nil
	}

	var template corev1.PodTemplateSpec
	if err := json.Unmarshal(value, &template); err != nil {
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			err = fmt.Errorf("%s holds a %s where Kubernetes needs a %s", mismatch.Field, mismatch.Value, mismatch.Type.Kind())
		}
		return fmt.Errorf("%s: %w", within.Object, err)
	}
	if policy.HasTooManyContainers(&template.Spec) {
		return fmt.Errorf("%s: a pod has more than the limit of %d containers", within.Object, policy.MaxContainers)
	}
	within.Pod = &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	operations := s.plan(within)
	if metadata := string(fields["metadata"]); len(operations) > 0 && (metadata == "" || metadata == "null") {
		s.operations = append(s.operations, inject.Operation{Op: "add", Path: path + "/metadata", Value: json.RawMessage("{}")})
	}
	for _, operation := range operations {
		operation.Path = path + operation.Path
		if operation.From != "" {
			operation.From = path + operation.From
		}
		s.operations = append(s.operations, operation)
	}
	return nil
}
