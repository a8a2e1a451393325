package manifest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
)

// WriteYAML writes a stream of documents, or nothing if one of them cannot be written.
func WriteYAML(out io.Writer, manifests []Manifest) error {
	var parts [][]byte
	for _, m := range manifests {
		own, err := m.yamlParts()
		if err != nil {
			return err
		}
		if len(own) > 0 && len(parts) > 0 {
			parts = append(parts, []byte("---\n"))
		}
		parts = append(parts, own...)
	}
	buffered := bufio.NewWriter(out)
	for _, part := range parts {
		_, _ = buffered.Write(part) // Flush reports any error
	}
	return buffered.Flush()
}

// yamlParts returns pieces of text that each end a line.
func (m Manifest) yamlParts() (parts [][]byte, err error) {
	if m.list == nil {
		if len(bytes.TrimSpace(m.document.Text)) == 0 {
			return nil, nil
		}
		text, err := asYAML(m.document)
		return [][]byte{text}, err
	}
	parts = append(parts, m.list.head)
	for _, item := range m.list.items {
		text, err := asYAML(item)
		if err != nil {
			return nil, err
		}
		parts = append(parts, text)
	}
	return append(parts, m.list.tail), nil
}

func asYAML(d yamldoc.Document) ([]byte, error) {
	if json.Valid(d.Text) {
		return yamldoc.FromJSON(d.Text, nil)
	}
	return d.Text, nil
}

// WriteJSON writes one object, or a List of several, as kubectl does.
func WriteJSON(out io.Writer, manifests []Manifest) error {
	manifests = slices.DeleteFunc(slices.Clone(manifests), Manifest.isEmpty)
	w := jsonWriter{bufio.NewWriter(out)}
	if len(manifests) == 1 {
		w.manifest(manifests[0], "")
	} else {
		w.list([]byte(`{"apiVersion": "v1", "items": [], "kind": "List"}`), manifests, "")
	}
	w.text("\n")
	return w.out.Flush()
}

// jsonWriter indents one object at a time, since encoding/json would hold the whole output in memory.
type jsonWriter struct{ out *bufio.Writer }

const jsonIndent = "  "

func (w jsonWriter) manifest(m Manifest, indent string) {
	if m.list == nil {
		w.text(indentJSON(m.document.JSON, indent))
		return
	}
	items := make([]Manifest, len(m.list.items))
	for i, item := range m.list.items {
		items[i].document.JSON = bytes.TrimSpace(item.JSON[1 : len(item.JSON)-1])
	}
	if m.list.envelope == nil {
		w.array(items, indent)
	} else {
		w.list(m.list.envelope, items, indent)
	}
}

func (w jsonWriter) list(envelope []byte, items []Manifest, indent string) {
	key := "\n" + indent + jsonIndent + `"items": `
	before, after, _ := strings.Cut(indentJSON(envelope, indent), key+"[]")
	w.text(before + key)
	w.array(items, indent+jsonIndent)
	w.text(after)
}

func (w jsonWriter) array(items []Manifest, indent string) {
	separator := "["
	for _, item := range items {
		w.text(separator + "\n" + indent + jsonIndent)
		w.manifest(item, indent+jsonIndent)
		separator = ","
	}
	w.text("\n" + indent + "]")
}

// text leaves any error for Flush to report.
func (w jsonWriter) text(text string) { _, _ = w.out.WriteString(text) }

func indentJSON(value []byte, indent string) string {
	var result bytes.Buffer
	_ = json.Indent(&result, value, indent, jsonIndent) // it was valid when it was read
	return result.String()
}
