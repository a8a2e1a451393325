package yamldoc

import (
	"bytes"
	"encoding/json"
	"fmt"

	yamlv3 "go.yaml.in/yaml/v3"
)

const (
	maxFileBytes = 32 << 20
	// MaxDocuments also counts the items of lists.
	MaxDocuments = 50_000
	// MaxDocumentBytes is above the 3 MiB that an API server takes for one object.
	MaxDocumentBytes = 4 << 20
	maxValues        = 250_000
	maxDepth         = 128
	maxMarks         = 600_000
)

// ErrTooManyDocuments is for a file with more than MaxDocuments.
var ErrTooManyDocuments = fmt.Errorf("the file holds more than the limit of %d objects", MaxDocuments)

// checkMarks bounds the memory of the parse that measuring needs. Each value takes one of these marks, or shares it with another.
func checkMarks(text []byte) error {
	marks := 0
	for _, mark := range ",:-?[{" {
		marks += bytes.Count(text, []byte{byte(mark)})
	}
	if marks > maxMarks {
		return fmt.Errorf("it holds more than the limit of %d commas, colons, dashes, question marks and brackets", maxMarks)
	}
	return nil
}

// size is that of one document, with its aliases expanded.
type size struct{ values, bytes int }

// add fails at the first value that is over a limit, which bounds the time that any document takes to measure.
func (s *size) add(length, depth int) error {
	s.values++
	s.bytes += length + 1
	switch {
	case depth > maxDepth:
		return fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth)
	case s.values > maxValues:
		return fmt.Errorf("it holds more than the limit of %d keys and values, counting what its aliases stand for", maxValues)
	case s.bytes > MaxDocumentBytes:
		return fmt.Errorf("with its aliases expanded, it is larger than the limit of %d MiB for one object", MaxDocumentBytes>>20)
	}
	return nil
}

func (s *size) addYAML(node *yamlv3.Node, depth int) error {
	if node.Kind == yamlv3.AliasNode {
		node = node.Alias
	}
	if err := s.add(len(node.Value), depth); err != nil {
		return err
	}
	for _, child := range node.Content {
		if err := s.addYAML(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// checkJSON takes valid JSON, and returns it if it is within the limits.
func checkJSON(text []byte) ([]byte, error) {
	var s size
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	for depth := 0; decoder.More() || depth > 0; {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			depth--
			continue
		case json.Delim('{'), json.Delim('['):
			depth++
		}
		if err := s.add(0, depth); err != nil {
			return nil, err
		}
	}
	return bytes.TrimSpace(text), nil
}
