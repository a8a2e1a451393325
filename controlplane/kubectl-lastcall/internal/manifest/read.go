package manifest

import (
	"errors"
	"fmt"
	"io"
	"slices"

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
