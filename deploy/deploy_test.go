// Package deploy holds the manifests to what the docs say of them.
package deploy

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/hack/doctable"
)

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

func TestRBACIsWhatTheSecurityPageLists(t *testing.T) {
	var granted, roles, bound []string
	for document := range strings.SplitSeq(string(read(t, "install.yaml")), "\n---\n") {
		var object struct {
			rbacv1.ClusterRole
			RoleRef rbacv1.RoleRef
		}
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatal(err)
		}
		if object.RoleRef.Name != "" {
			bound = append(bound, object.RoleRef.Kind+"/"+object.RoleRef.Name)
		} else if strings.HasSuffix(object.Kind, "Role") {
			roles = append(roles, object.Kind+"/"+object.Name)
		}
		for _, rule := range object.Rules {
			for _, verb := range rule.Verbs {
				granted = append(granted,
					strings.Join(slices.Concat([]string{object.Kind, verb}, rule.Resources, rule.ResourceNames, rule.NonResourceURLs), " "))
			}
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(bound)), slices.Sorted(slices.Values(roles))) {
		t.Errorf("%q are bound, but only %q are ours", bound, roles)
	}

	var listed []string
	for _, row := range doctable.Rows(t, "security.md", "Permissions") {
		for _, verb := range row[1] {
			listed = append(listed, strings.Join(slices.Concat([]string{row[2][0], verb}, row[0]), " "))
		}
	}
	doctable.Same(t, listed, granted)
}

type schema struct{ Properties map[string]schema }

func (s schema) leaves(prefix string) (paths []string) {
	for name, property := range s.Properties {
		if len(property.Properties) > 0 {
			paths = append(paths, property.leaves(prefix+name+".")...)
		} else if name != "global" { // Helm adds it to a subchart
			paths = append(paths, prefix+name)
		}
	}
	return paths
}

// The schema refuses unknown keys, so `helm lint` holds values.yaml to it in turn.
func TestChartValuesAreDocumented(t *testing.T) {
	var values schema
	if err := json.Unmarshal(read(t, "chart/values.schema.json"), &values); err != nil {
		t.Fatal(err)
	}
	doctable.Check(t, "configuration.md", "Chart values", values.leaves(""))
}
