package manifest

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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

// WriteJSON writes one object, or a List of several, as kubectl does. It streams, where encoding/json would hold
// the whole output in memory.
func WriteJSON(out io.Writer, manifests []Manifest) error {
	buffered := bufio.NewWriter(out)
	encoder := jsontext.NewEncoder(buffered, jsontext.WithIndent("  "),
		jsontext.PreserveRawStrings(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	manifests = slices.DeleteFunc(slices.Clone(manifests), Manifest.isEmpty)
	if len(manifests) == 1 {
		return cmp.Or(manifests[0].MarshalJSONTo(encoder), buffered.Flush())
	}
	return cmp.Or(encodeList(encoder, []byte(`{"apiVersion": "v1", "items": [], "kind": "List"}`), manifests), buffered.Flush())
}

// MarshalJSONTo writes the document, with a list's items put back into it.
func (m Manifest) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if m.list == nil {
		return encoder.WriteValue(m.document.JSON)
	}
	items := make([]Manifest, len(m.list.items))
	for i, item := range m.list.items {
		items[i].document.JSON = item.JSON[1 : len(item.JSON)-1] // without the brackets around it
	}
	if m.list.envelope == nil {
		return jsonv2.MarshalEncode(encoder, items)
	}
	return encodeList(encoder, m.list.envelope, items)
}

func encodeList(encoder *jsontext.Encoder, envelope []byte, items []Manifest) error {
	var fields map[string]json.RawMessage
	err := cmp.Or(json.Unmarshal(envelope, &fields), encoder.WriteToken(jsontext.BeginObject))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		err = cmp.Or(err, encoder.WriteToken(jsontext.String(name)))
		if name == "items" {
			err = cmp.Or(err, jsonv2.MarshalEncode(encoder, items))
		} else {
			err = cmp.Or(err, encoder.WriteValue(jsontext.Value(fields[name])))
		}
	}
	return cmp.Or(err, encoder.WriteToken(jsontext.EndObject))
}
