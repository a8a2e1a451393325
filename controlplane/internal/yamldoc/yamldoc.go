// Package yamldoc reads YAML and JSON files as editors really save them, and converts between the two.
package yamldoc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Document is one document of a file.
type Document struct {
	// Text is the document as it was written, but in UTF-8 with Unix line ends.
	Text []byte
	// JSON is nil if the document holds only comments.
	JSON []byte
}

// Read returns the documents of a file.
func Read(source io.Reader) ([]Document, error) {
	texts, err := Split(source)
	if err != nil {
		return nil, err
	}
	var parser Parser
	documents := make([]Document, len(texts))
	for i, text := range texts {
		documents[i], err = parser.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	return documents, nil
}

// Split cuts a YAML stream, or a run of JSON values, into documents. It accepts UTF-8 and UTF-16
// with a byte-order mark, and any line ending.
func Split(source io.Reader) ([][]byte, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")) // from files joined with cat
	text = bytes.ReplaceAll(text, []byte("\n...\n"), []byte("\n---\n"))
	texts, isJSON := splitJSON(text)
	if !isJSON {
		texts, err = splitYAML(text)
	}
	if len(texts) > MaxDocuments {
		return nil, ErrTooManyDocuments
	}
	return texts, err
}

func splitJSON(text []byte) (texts [][]byte, isJSON bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for len(texts) <= MaxDocuments {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return texts, errors.Is(err, io.EOF)
		}
		texts = append(texts, value)
	}
	return texts, true
}

func splitYAML(text []byte) (texts [][]byte, err error) {
	reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for len(texts) <= MaxDocuments {
		next, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(texts)+1, err)
		}
		texts = append(texts, bytes.TrimPrefix(next, []byte("---\n")))
	}
	return texts, nil
}
