package yamldoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"sigs.k8s.io/yaml"
)

// misreadByYAML are the characters that encoding/json leaves unescaped, and that YAML refuses or takes for a line break.
var misreadByYAML = regexp.MustCompile(`[\x{7f}-\x{9f}\x{fffe}\x{ffff}]`)

// FromJSON converts JSON to YAML. The library alone would not do, because it reads the JSON with a YAML parser.
func FromJSON(text []byte) ([]byte, error) {
	// Encoding it again removes the escapes that YAML lacks, such as those of a slash or an emoji.
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(misreadByYAML.ReplaceAllFunc(encoded, func(character []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(character)[0])
	}))
}
