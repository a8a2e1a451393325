package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// Parser reads the documents of one file, and holds them to the limits together.
type Parser struct {
	documents, expandedBytes int
}

// Parse takes YAML or JSON.
func (p *Parser) Parse(text []byte) (Document, error) {
	p.documents++
	if p.documents > MaxDocuments {
		return Document{}, ErrTooManyDocuments
	}
	if len(text) > MaxDocumentBytes {
		return Document{}, fmt.Errorf("it is larger than the limit of %d MiB for one object", MaxDocumentBytes>>20)
	}
	convert := p.convertYAML
	if json.Valid(text) { // YAML parsers refuse some of JSON's escapes
		convert = checkJSON
	}
	converted, err := convert(text)
	if err != nil || string(converted) == "null" {
		return Document{Text: text}, err
	}
	return Document{Text: text, JSON: converted}, nil
}

// convertYAML measures the document first, while its aliases are not yet expanded.
func (p *Parser) convertYAML(text []byte) ([]byte, error) {
	if err := checkMarks(text); err != nil {
		return nil, err
	}
	decoder := yamlv3.NewDecoder(bytes.NewReader(text))
	var root yamlv3.Node
	if err := decoder.Decode(&root); err != nil && !errors.Is(err, io.EOF) {
		return nil, blameTypo(err, text)
	}
	// The conversion stops after the first value, and would lose a second without a word.
	if err := decoder.Decode(new(yamlv3.Node)); !errors.Is(err, io.EOF) {
		return nil, blameTypo(errors.Join(errors.New("more follows the first value; separate documents with ---"), err), text)
	}
	var expanded size
	if err := expanded.addYAML(&root, 0); err != nil {
		return nil, err
	}
	p.expandedBytes += expanded.bytes
	if p.expandedBytes > maxFileBytes {
		return nil, fmt.Errorf("with its aliases expanded, the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	return yaml.YAMLToJSON(text)
}
