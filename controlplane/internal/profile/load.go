package profile

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
	"github.com/lastcall/lastcall/internal/human"
)

//go:embed builtin.yaml
var builtin []byte

// Builtin returns the profiles that ship with Lastcall.
func Builtin() Set {
	set, err := Set{}.with(bytes.NewReader(builtin))
	if err != nil {
		panic(err)
	}
	for _, p := range set {
		p.builtIn = true
	}
	return set
}

// Load returns the built-in profiles, with those of an operator's YAML list ahead of them.
func Load(source io.Reader) (Set, error) {
	return Builtin().with(source)
}

// LoadFile is Load for a path, which may be empty.
func LoadFile(path string) (Set, error) {
	if path == "" {
		return Builtin(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	set, err := Load(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func (s Set) with(source io.Reader) (Set, error) {
	entries, err := readEntries(source)
	if err != nil {
		return nil, err
	}
	var added Set
	for i, entry := range entries {
		p, err := s.decode(entry)
		if err == nil && added.Named(p.Name) != nil {
			err = errors.New("an earlier profile has this name")
		}
		if err != nil {
			return nil, fmt.Errorf("profile %d (%s): %w", i+1, human.Quote(p.Name), err)
		}
		added = append(added, p)
	}
	inherited := slices.DeleteFunc(s, func(p *Profile) bool { return added.Named(p.Name) != nil })
	return slices.DeleteFunc(append(added, inherited...), func(p *Profile) bool { return p.Disabled }), nil
}

func readEntries(source io.Reader) (entries []json.RawMessage, err error) {
	documents, err := yamldoc.Read(source)
	if err != nil {
		return nil, err
	}
	for _, d := range documents {
		if d.JSON == nil {
			continue
		}
		var list []json.RawMessage
		if json.Unmarshal(d.JSON, &list) != nil {
			return nil, errors.New(`expected a list of profiles, each starting with "- name:"`)
		}
		if _, err := yaml.YAMLToJSONStrict(d.Text); err != nil && !json.Valid(d.Text) { // a key given twice
			return nil, err
		}
		entries = append(entries, list...)
	}
	return entries, nil
}

// decode reads entry on top of the profile that it overrides, if any. It never returns nil.
func (s Set) decode(entry json.RawMessage) (*Profile, error) {
	p := &Profile{}
	_ = json.Unmarshal(entry, p) // only for the name
	if overridden := s.Named(p.Name); overridden != nil {
		p = overridden
	}
	unknown, err := strictjson.UnmarshalStrict(entry, p)
	if err := errors.Join(append(unknown, err)...); err != nil {
		return p, err
	}
	return p, p.validate()
}
