package profile

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// longestConfig bounds the YAML that we parse, which takes hundreds of times its size. A real one has a few lines.
const longestConfig = 8 << 10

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
	if !present || len(text) > longestConfig {
		return false
	}
	if n.Field != "" {
		text = fieldOf(text, n.Field)
	}
	return strings.EqualFold(strings.TrimSpace(text), n.Value)
}

// fieldOf reads nodes and not a map, for which the library would expand aliases and compare each key with every other.
func fieldOf(object, field string) (value string) {
	var document yaml.Node
	if yaml.Unmarshal([]byte(object), &document) != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return "" // the mesh reports what it cannot read
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if pair[0].Value == field {
			value = pair[1].Value
		}
	}
	return value
}
