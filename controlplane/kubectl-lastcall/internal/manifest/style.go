package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
)

// restyle writes patched as YAML, with the key order and the comments of the original where it can.
func restyle(patched, original []byte) ([]byte, error) {
	plain, err := yamldoc.FromJSON(patched)
	if err != nil || json.Valid(original) {
		return plain, err
	}
	styled, ok := inStyleOf(original, plain)
	if !ok {
		return plain, nil
	}
	// Style must never cost meaning.
	want, _ := yaml.YAMLToJSON(plain)
	if got, _ := yaml.YAMLToJSON(styled); !bytes.Equal(got, want) {
		return plain, nil
	}
	return styled, nil
}

func inStyleOf(original, plain []byte) ([]byte, bool) {
	var from, to yamlv3.Node
	if yamlv3.Unmarshal(original, &from) != nil || yamlv3.Unmarshal(plain, &to) != nil {
		return nil, false
	}
	copyStyle(&from, &to)
	var styled bytes.Buffer
	encoder := yamlv3.NewEncoder(&styled)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if encoder.Encode(&to) != nil || encoder.Close() != nil {
		return nil, false
	}
	return styled.Bytes(), true
}

// copyStyle visits each node once. kustomize's library does the same job in time that is quadratic in a list's length.
func copyStyle(from, to *yamlv3.Node) {
	to.HeadComment, to.LineComment, to.FootComment = from.HeadComment, from.LineComment, from.FootComment
	if from.Kind != to.Kind {
		return
	}
	if from.Kind == yamlv3.MappingNode {
		copyMappingStyle(from, to)
	} else {
		copySequenceStyle(from, to)
	}
}

// copyMappingStyle puts the keys that were there first, in their order.
func copyMappingStyle(from, to *yamlv3.Node) {
	unplaced := map[string][]*yamlv3.Node{}
	for pair := range slices.Chunk(to.Content, 2) {
		unplaced[pair[0].Value] = pair
	}
	var ordered []*yamlv3.Node
	place := func(pair []*yamlv3.Node) {
		ordered = append(ordered, pair...)
		delete(unplaced, pair[0].Value)
	}
	for was := range slices.Chunk(from.Content, 2) {
		pair, kept := unplaced[was[0].Value]
		if !kept {
			continue
		}
		key, value := pair[0], pair[1]
		copyStyle(was[0], key)
		copyStyle(was[1], value)
		if len(value.Content) > 0 { // it no longer ends on the key's line
			key.LineComment, value.LineComment = cmp.Or(key.LineComment, value.LineComment), ""
		}
		place(pair)
	}
	for pair := range slices.Chunk(to.Content, 2) {
		if unplaced[pair[0].Value] != nil {
			place(pair)
		}
	}
	to.Content = ordered
}

// copySequenceStyle pairs elements by name, because injection moves containers and adds words.
func copySequenceStyle(from, to *yamlv3.Node) {
	unpaired := map[string][]*yamlv3.Node{}
	for _, element := range from.Content {
		unpaired[nameOf(element)] = append(unpaired[nameOf(element)], element)
	}
	for _, element := range to.Content {
		name := nameOf(element)
		if len(unpaired[name]) == 0 {
			continue
		}
		copyStyle(unpaired[name][0], element)
		unpaired[name] = unpaired[name][1:]
		if len(element.Content) > 0 && element.HeadComment == "" { // it no longer fits on one line
			element.HeadComment, element.LineComment = element.LineComment, ""
		}
	}
}

// nameOf is a scalar's own text, and empty for an object that has no name.
func nameOf(element *yamlv3.Node) string {
	if element.Kind != yamlv3.MappingNode {
		return element.Value
	}
	for pair := range slices.Chunk(element.Content, 2) {
		if pair[0].Value == "name" {
			return pair[1].Value
		}
	}
	return ""
}

// filledLine is a line with something on it. In YAML, Unicode's line and paragraph separators end a line too.
var filledLine = regexp.MustCompile(`[^\n\x{2028}\x{2029}]+`)

func indented(text []byte, indent string) []byte {
	if indent == "" {
		return text
	}
	return filledLine.ReplaceAll(text, []byte(indent+"$0"))
}
