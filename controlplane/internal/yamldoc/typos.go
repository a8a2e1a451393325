package yamldoc

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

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
