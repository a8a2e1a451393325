package doctable

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// Defaults holds the default of each setting, by name.
type Defaults map[string]string

// CheckDefaults is Check for a table whose second column gives the defaults.
func CheckDefaults(t *testing.T, page, heading string, inCode Defaults) {
	t.Helper()
	Check(t, page, heading, slices.Collect(maps.Keys(inCode)))
	for _, row := range Rows(t, page, heading) {
		for _, name := range row[0].Names() {
			if canonical(string(row[1])) != canonical(inCode[name]) {
				t.Errorf("the default of %s is %q, but is documented as %q", name, inCode[name], row[1])
			}
		}
	}
}

// canonical evens out the spellings of one value, such as 2m and 2m0s, or false and nothing.
func canonical(value string) string {
	value = strings.NewReplacer("`", "", `"`, "", " ", "").Replace(value)
	if slices.Contains([]string{"false", "0", "0s", "[]", "{}"}, value) {
		return ""
	}
	if duration, err := time.ParseDuration(value); err == nil {
		return duration.String()
	}
	return value
}

var flagLine = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+).*?(?:\(default (.*)\))?$`)

// Flags returns the flags that a help text lists, long and short.
func Flags(help string) Defaults {
	flags := Defaults{}
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		short, long, value := match[1], match[2], match[3]
		flags[long] = value
		if short != "" {
			flags[short] = value
		}
	}
	return flags
}
