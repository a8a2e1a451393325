// Package deploy holds the manifests to what the docs say of them.
package deploy

import (
	"encoding/json"
	"maps"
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
		for _, verb := range row[1].Names() {
			listed = append(listed, strings.Join(slices.Concat([]string{row[2].Names()[0], verb}, row[0].Names()), " "))
		}
	}
	doctable.Same(t, listed, granted)
}

type schema struct{ Properties map[string]schema }

// addDefaults adds each leaf of the schema, with what values holds for it.
func (s schema) addDefaults(t *testing.T, defaults doctable.Defaults, prefix string, values json.RawMessage) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(values, &fields); err != nil {
		t.Fatalf("%s: %v", prefix, err)
	}
	for name, property := range s.Properties {
		if len(property.Properties) > 0 {
			property.addDefaults(t, defaults, prefix+name+".", fields[name])
		} else if name != "global" { // Helm adds it to a subchart
			defaults[prefix+name] = string(fields[name])
		}
	}
}

// The schema refuses unknown keys, so `helm lint` holds values.yaml to it in turn.
func TestChartValuesAreDocumented(t *testing.T) {
	var root schema
	if err := json.Unmarshal(read(t, "chart/values.schema.json"), &root); err != nil {
		t.Fatal(err)
	}
	values, err := yaml.YAMLToJSON(read(t, "chart/values.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	defaults := doctable.Defaults{}
	root.addDefaults(t, defaults, "", values)
	doctable.CheckDefaults(t, "configuration.md", "Chart values", defaults)
}

// Another test holds that table to the code.
func TestTheChartTakesEveryFieldOfAProfile(t *testing.T) {
	var root struct {
		Properties struct{ Profiles struct{ Items schema } }
	}
	if err := json.Unmarshal(read(t, "chart/values.schema.json"), &root); err != nil {
		t.Fatal(err)
	}
	doctable.Check(t, "configuration.md", "Profiles", slices.Collect(maps.Keys(root.Properties.Profiles.Items.Properties)))
}
