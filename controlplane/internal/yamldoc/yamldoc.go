// Package yamldoc reads YAML and JSON files as editors really save them.
package yamldoc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// MaxBytes is the largest input. The parsers bound nesting and alias expansion themselves.
const MaxBytes = 32 << 20

// Document is one document of a file.
type Document struct {
	// Text is the document as it was written, but in UTF-8 with Unix line ends.
	Text []byte
	// JSON is nil if the document holds only comments.
	JSON []byte
}

// Read splits a YAML stream, or a run of JSON values, into documents. It accepts UTF-8 and UTF-16
// with a byte-order mark, and any line ending.
func Read(source io.Reader) ([]Document, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", MaxBytes>>20)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")) // from files joined with cat
	text = bytes.ReplaceAll(text, []byte("\n...\n"), []byte("\n---\n"))
	if documents, ok := splitJSON(text); ok {
		return documents, nil
	}
	return splitYAML(text)
}

func splitJSON(text []byte) (documents []Document, ok bool) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		documents = append(documents, Document{Text: value, JSON: value})
	}
}

func splitYAML(text []byte) (documents []Document, err error) {
	for reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		var next Document
		if next.Text, err = reader.Read(); errors.Is(err, io.EOF) {
			return documents, nil
		}
		next.Text = bytes.TrimPrefix(next.Text, []byte("---\n"))
		if err == nil {
			next.JSON, err = toJSON(next.Text)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
		if string(next.JSON) == "null" {
			next.JSON = nil
		}
		documents = append(documents, next)
	}
}

func toJSON(text []byte) ([]byte, error) {
	if json.Valid(text) { // YAML parsers refuse some of JSON's escapes
		return bytes.TrimSpace(text), nil
	}
	converted, err := yaml.YAMLToJSON(text)
	if err != nil {
		return nil, err
	}
	// That stops after the first value, and would lose a second without a word.
	decoder, ignored := yamlv3.NewDecoder(bytes.NewReader(text)), new(yamlv3.Node)
	if decoder.Decode(ignored) == nil && !errors.Is(decoder.Decode(ignored), io.EOF) {
		return nil, errors.New("more follows the first value; separate documents with ---")
	}
	return converted, nil
}
