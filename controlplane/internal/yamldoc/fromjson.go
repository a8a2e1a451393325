package yamldoc

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// FromJSON converts JSON to YAML, with the key order and the comments of original, which may be empty.
// kustomize's library for that pairs the elements of a list by position, so it would put the comments of a container
// that we have moved on another. Its time is also quadratic in the number of keys.
func FromJSON(text, original []byte) ([]byte, error) {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	var like yamlv3.Node
	if !json.Valid(original) {
		_ = yamlv3.Unmarshal(original, &like) // it was valid when it was read
	}
	styled, err := style(0).document(value, &like)
	// Style must never cost meaning.
	want, _ := json.Marshal(value) // cannot fail for what was JSON
	if got, _ := yaml.YAMLToJSON(styled); err == nil && bytes.Equal(got, want) {
		return styled, nil
	}
	return style(yamlv3.DoubleQuotedStyle).document(value, &yamlv3.Node{})
}

// style is that of strings. With none, the encoder chooses.
type style yamlv3.Style

func (s style) document(value any, like *yamlv3.Node) ([]byte, error) {
	root := commentedAs(like, yamlv3.DocumentNode)
	root.Content = []*yamlv3.Node{s.node(value, take(&like.Content))}
	var text bytes.Buffer
	encoder := yamlv3.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := cmp.Or(encoder.Encode(root), encoder.Close())
	return text.Bytes(), err
}

// notAStringToKubernetes matches the booleans and base-60 numbers of YAML 1.1, which the encoder would leave unquoted.
var notAStringToKubernetes = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|[-+]?\d[\d_]*(:[0-5]?\d)+(\.[\d_]*)?)$`)

func (s style) node(value any, like *yamlv3.Node) *yamlv3.Node {
	scalar := commentedAs(like, yamlv3.ScalarNode)
	switch value := value.(type) {
	case map[string]any:
		return s.mapping(value, like)
	case []any:
		return s.sequence(value, like)
	case string:
		scalar.Tag, scalar.Value, scalar.Style = "!!str", value, yamlv3.Style(s)
		if notAStringToKubernetes.MatchString(value) {
			scalar.Style = yamlv3.DoubleQuotedStyle
		}
	case nil:
		scalar.Value = "null"
	default:
		scalar.Value = fmt.Sprint(value)
	}
	return scalar
}

// mapping puts the keys that were there first, in their order.
func (s style) mapping(fields map[string]any, like *yamlv3.Node) *yamlv3.Node {
	node, unplaced := commentedAs(like, yamlv3.MappingNode), maps.Clone(fields)
	place := func(name string, likeKey, likeValue *yamlv3.Node) {
		key, value := s.node(name, likeKey), s.node(fields[name], likeValue)
		if len(value.Content) > 0 { // it no longer ends on the key's line
			key.LineComment, value.LineComment = cmp.Or(key.LineComment, value.LineComment), ""
		}
		node.Content = append(node.Content, key, value)
		delete(unplaced, name)
	}
	for name, pair := range pairs(like) {
		if _, kept := unplaced[name]; kept {
			place(name, pair[0], pair[1])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unplaced)) {
		place(name, &nothing, &nothing)
	}
	return node
}

// sequence pairs elements by name, because injection moves containers and adds words.
func (s style) sequence(elements []any, like *yamlv3.Node) *yamlv3.Node {
	node, unpaired := commentedAs(like, yamlv3.SequenceNode), map[string][]*yamlv3.Node{}
	for _, was := range like.Content {
		name := was.Value
		for key, pair := range pairs(was) {
			if key == "name" {
				name = pair[1].Value
			}
		}
		unpaired[name] = append(unpaired[name], was)
	}
	for _, value := range elements {
		name, _ := value.(string)
		if object, ok := value.(map[string]any); ok {
			name, _ = object["name"].(string)
		} else if number, ok := value.(json.Number); ok {
			name = number.String()
		}
		namesakes := unpaired[name]
		element := s.node(value, take(&namesakes))
		unpaired[name] = namesakes
		if len(element.Content) > 0 && element.HeadComment == "" { // it no longer fits on one line
			element.HeadComment, element.LineComment = element.LineComment, ""
		}
		node.Content = append(node.Content, element)
	}
	return node
}

// nothing stands in the original's place for what is new.
var nothing yamlv3.Node

func take(nodes *[]*yamlv3.Node) *yamlv3.Node {
	if len(*nodes) == 0 {
		return &nothing
	}
	first := (*nodes)[0]
	*nodes = (*nodes)[1:]
	return first
}

// pairs yields each key of a mapping, with the nodes of the key and its value.
func pairs(node *yamlv3.Node) iter.Seq2[string, []*yamlv3.Node] {
	return func(yield func(string, []*yamlv3.Node) bool) {
		for pair := range slices.Chunk(node.Content, 2) {
			if node.Kind != yamlv3.MappingNode || !yield(pair[0].Value, pair) {
				return
			}
		}
	}
}

func commentedAs(like *yamlv3.Node, kind yamlv3.Kind) *yamlv3.Node {
	return &yamlv3.Node{Kind: kind, HeadComment: like.HeadComment, LineComment: like.LineComment, FootComment: like.FootComment}
}
