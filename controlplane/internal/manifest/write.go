package manifest

import (
	"bytes"
	"encoding/json"
	"io"

	"sigs.k8s.io/kustomize/kyaml/comments"
	"sigs.k8s.io/kustomize/kyaml/order"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
)

// restyle writes patched as YAML, with the key order and the comments of the original where it can.
func restyle(patched, original []byte) ([]byte, error) {
	plain, err := toYAML(patched)
	if err != nil || json.Valid(original) {
		return plain, err
	}
	from, fromErr := kyaml.Parse(string(original))
	to, toErr := kyaml.Parse(string(plain))
	if fromErr != nil || toErr != nil || order.SyncOrder(from, to) != nil || comments.CopyComments(from, to) != nil {
		return plain, nil //nolint:nilerr // style is optional
	}
	styled, _ := to.String()
	// Style must never cost meaning.
	want, _ := yaml.YAMLToJSON(plain)
	if got, _ := yaml.YAMLToJSON([]byte(styled)); !bytes.Equal(got, want) {
		return plain, nil
	}
	return []byte(styled), nil
}

// toYAML decodes the JSON itself, because yaml.JSONToYAML trips over an escaped emoji or slash.
func toYAML(text []byte) ([]byte, error) {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	return yaml.Marshal(value)
}

// WriteYAML writes a stream of documents.
func WriteYAML(out io.Writer, documents []yamldoc.Document) (err error) {
	var texts [][]byte
	for _, d := range documents {
		if json.Valid(d.Text) {
			if d.Text, err = toYAML(d.Text); err != nil {
				return err
			}
		}
		if text := bytes.TrimSuffix(d.Text, []byte("\n")); len(bytes.TrimSpace(text)) > 0 {
			texts = append(texts, text)
		}
	}
	_, err = out.Write(append(bytes.Join(texts, []byte("\n---\n")), '\n'))
	return err
}

// WriteJSON writes one object, or a List of several, as kubectl does.
func WriteJSON(out io.Writer, documents []yamldoc.Document) error {
	list := struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Items      []json.RawMessage `json:"items"`
	}{APIVersion: "v1", Kind: "List"}
	for _, d := range documents {
		if d.JSON != nil {
			list.Items = append(list.Items, d.JSON)
		}
	}
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	if len(list.Items) == 1 {
		return encoder.Encode(list.Items[0])
	}
	return encoder.Encode(list)
}
