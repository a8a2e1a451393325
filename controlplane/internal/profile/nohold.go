package profile

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// NoHold is how a pod tells its mesh not to hold the workload.
type NoHold struct {
	Annotation string `json:"annotation"`
	// Field is set if the annotation is a YAML or JSON object, and Value is that of one of its fields.
	Field string `json:"field"`
	Value string `json:"value"`
}

// AskedIn reports whether a pod's annotations say so.
func (n NoHold) AskedIn(annotations map[string]string) bool {
	text, present := annotations[n.Annotation]
	if !present {
		return false
	}
	if n.Field != "" {
		var fields map[string]yaml.Node           // nodes, because they expand no alias
		_ = yaml.Unmarshal([]byte(text), &fields) // the mesh reports what it cannot read
		text = fields[n.Field].Value
	}
	return strings.EqualFold(strings.TrimSpace(text), n.Value)
}
