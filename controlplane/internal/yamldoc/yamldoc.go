// Package yamldoc reads YAML and JSON files as editors really save them, and converts between the two.
package yamldoc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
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

// typos are what typing or pasting leaves in a file, and what the parser's own errors do not name.
var typos = []struct {
	pattern *regexp.Regexp
	cause   string
	// The typo may be this many lines before or after the one that the parser names.
	before, after int
}{
	{pattern: regexp.MustCompile("^```"), cause: "is a Markdown code fence, which is not part of YAML", after: 2},
	{pattern: regexp.MustCompile(`^[ -]*\t`), cause: "is indented with a tab, and YAML allows only spaces", after: 2},
	{pattern: regexp.MustCompile(`^[^:#]*:\x{a0}`), cause: "has a no-break space after its colon, and YAML needs a plain one", before: 1},
}

var lineInError = regexp.MustCompile(`line (\d+):`)

// blameTypo explains a parser's error, if there is a typo near the line that it names.
func blameTypo(err error, text []byte) error {
	named := 1
	if match := lineInError.FindStringSubmatch(err.Error()); match != nil {
		named, _ = strconv.Atoi(match[1])
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		for _, typo := range typos {
			if number >= named-typo.before && number <= named+typo.after && typo.pattern.Match(line) {
				return fmt.Errorf("line %d %s", number, typo.cause)
			}
		}
	}
	return err
}
