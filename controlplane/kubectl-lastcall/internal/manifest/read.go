package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
)

// Manifest is one document of a file.
type Manifest struct {
	// Only one of these is set.
	document yamldoc.Document
	list     *list
}

func (m Manifest) isEmpty() bool { return m.list == nil && m.document.JSON == nil }

// Read returns the documents of a file, which must hold at least one object.
func Read(source io.Reader) ([]Manifest, error) {
	texts, err := yamldoc.Split(source)
	if err != nil {
		return nil, err
	}
	var parser yamldoc.Parser
	manifests := make([]Manifest, len(texts))
	for i, text := range texts {
		manifests[i], err = parse(&parser, text)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", i+1, err)
		}
	}
	if !slices.ContainsFunc(manifests, func(m Manifest) bool { return !m.isEmpty() }) {
		return nil, errors.New("it holds no objects")
	}
	return manifests, nil
}

func parse(parser *yamldoc.Parser, text []byte) (Manifest, error) {
	before := *parser
	l, err := parseList(parser, text)
	if err == nil {
		return Manifest{list: l}, nil
	}
	// Its items may share an anchor, so it is read whole, if it is small enough for that.
	tooLarge := len(text) > yamldoc.MaxDocumentBytes || errors.Is(err, yamldoc.ErrTooManyDocuments)
	if tooLarge && !errors.Is(err, errNoList) {
		return Manifest{}, err
	}
	*parser = before
	document, err := parser.Parse(text)
	return Manifest{document: document}, err
}

// list is a document such as `kubectl get` prints, taken apart. A YAML parser needs some hundred times the
// memory of what it reads, so it gets one item at a time.
type list struct {
	// head and tail are the YAML around the items, which start with indent.
	head, tail []byte
	indent     string
	// envelope is the JSON of the list with no items in it. It is nil for a bare JSON array.
	envelope []byte
	kind     string
	// Each of the items is a sequence with one element, as it is when its lines are cut out of the document.
	items []yamldoc.Document
}

var errNoList = errors.New("it is not a list that can be taken apart")

func parseList(parser *yamldoc.Parser, text []byte) (*list, error) {
	l := &list{}
	split := l.splitYAML
	if json.Valid(text) {
		split = l.splitJSON
	}
	texts := split(text)
	if len(texts) == 0 {
		return nil, errNoList
	}
	for i, itemText := range texts {
		item, err := parser.Parse(itemText)
		if err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
		l.items = append(l.items, item)
	}
	return l, nil
}

func (l *list) splitJSON(text []byte) (texts [][]byte) {
	items := json.RawMessage(text)
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) {
		items = l.readEnvelope(text)
		if items == nil {
			return nil
		}
		if _, err := new(yamldoc.Parser).Parse(l.envelope); err != nil {
			return nil
		}
		around, err := yamldoc.FromJSON(l.envelope, nil)
		if err != nil {
			return nil
		}
		head, tail, _ := strings.Cut("\n"+string(around), "\nitems: []\n")
		l.head, l.tail = []byte((head + "\nitems:\n")[1:]), []byte(tail)
	}
	decoder := json.NewDecoder(bytes.NewReader(items))
	if opening, _ := decoder.Token(); opening != json.Delim('[') {
		return nil
	}
	var item json.RawMessage
	for len(texts) <= yamldoc.MaxDocuments && decoder.More() && decoder.Decode(&item) == nil {
		texts = append(texts, slices.Concat([]byte("["), item, []byte("]")))
	}
	return texts
}

// readEnvelope returns the value of "items", or nil if the object is no list.
func (l *list) readEnvelope(object []byte) json.RawMessage {
	var header struct{ Kind string }
	var fields map[string]json.RawMessage
	if json.Unmarshal(object, &header) != nil || !strings.HasSuffix(header.Kind, "List") || json.Unmarshal(object, &fields) != nil {
		return nil
	}
	items := fields["items"]
	fields["items"] = json.RawMessage("[]")
	l.kind = header.Kind
	l.envelope, _ = json.Marshal(fields) // cannot fail for this type
	return items
}

// itemsKey ends where the first item's line starts, and captures that line's indent.
var itemsKey = regexp.MustCompile(`(?m)^items: *(?:#.*)?\n(?: *(?:#.*)?\n)*( *)-\s`)

// splitYAML goes by indentation alone. If that cuts a value in two, a part does not parse.
func (l *list) splitYAML(text []byte) (texts [][]byte) {
	match := itemsKey.FindSubmatchIndex(text)
	if match == nil {
		return nil
	}
	l.head, l.indent = text[:match[2]], string(text[match[2]:match[3]])
	start, end := len(l.head), len(l.head)
	for line := range bytes.Lines(text[start:]) {
		content := bytes.TrimLeft(line, " ")
		depth := len(line) - len(content)
		isFiller := len(bytes.TrimSpace(content)) == 0 || content[0] == '#'
		startsItem := depth == len(l.indent) && (bytes.HasPrefix(content, []byte("- ")) || bytes.HasPrefix(content, []byte("-\n")))
		if !isFiller && !startsItem && depth <= len(l.indent) || len(texts) > yamldoc.MaxDocuments {
			break
		}
		if startsItem && end > start {
			texts, start = append(texts, text[start:end]), end
		}
		end += len(line)
	}
	l.tail = text[end:]
	if len(texts) > yamldoc.MaxDocuments {
		return texts // for the parser to refuse
	}
	around, err := new(yamldoc.Parser).Parse(slices.Concat(l.head, l.tail))
	if err != nil || string(l.readEnvelope(around.JSON)) != "null" {
		return nil
	}
	return append(texts, text[start:end])
}
