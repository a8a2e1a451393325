// Package human reads values as people type them into annotations, flags and variables.
package human

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Bool reads true, yes, on and 1, or their opposites, in any case.
func Bool(text string) (bool, error) {
	switch strings.ToLower(trim(text)) {
	case "true", "yes", "on", "1", "enabled":
		return true, nil
	case "false", "no", "off", "0", "disabled":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", Quote(text))
}

// Duration reads a Go duration, a number of days, or a bare number of seconds, from zero to limit.
func Duration(text string, limit time.Duration) (time.Duration, error) {
	value := strings.ToLower(trim(text))
	scale := time.Duration(1)
	if days, ok := strings.CutSuffix(value, "d"); ok && isNumber(days) {
		value, scale = days+"h", 24
	} else if isNumber(value) {
		value += "s"
	}
	d, err := time.ParseDuration(joinUnits(value))
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is not a duration such as 30, 30s or 2m", Quote(text))
	case d < 0:
		return 0, fmt.Errorf("%s is negative", Quote(text))
	case d > limit/scale:
		return 0, fmt.Errorf("%s is longer than the limit of %s", Quote(text), limit)
	}
	return d * scale, nil
}

// Unlimited is the limit for a Duration that has none.
const Unlimited = time.Duration(math.MaxInt64)

// Port reads a number from 1 to 65535.
func Port(text string) (int, error) {
	port, err := strconv.ParseUint(trim(text), 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%s is not a port from 1 to 65535", Quote(text))
	}
	return int(port), nil
}

// List splits text at commas and white space, and drops empty items.
func List(text string) (items []string) {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if item := trim(field); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Quote makes text safe and short enough for a log line, an Event or a terminal.
func Quote(text string) string {
	const longest = 64
	if len(text) > longest {
		return strconv.Quote(text[:longest]) + "..."
	}
	return strconv.Quote(text)
}

// trim also drops the quotes that a template leaves when it quotes a value twice.
func trim(text string) string {
	return strings.TrimSpace(strings.Trim(strings.TrimSpace(text), `"'`))
}

func isNumber(text string) bool {
	return text != "" && strings.Trim(text, "-0123456789.") == ""
}

// joinUnits turns "1 m 30 s" into "1m30s", but leaves "1 30s" to be rejected.
func joinUnits(text string) string {
	words := strings.Fields(text)
	for i := 1; i < len(words); i++ {
		if before := words[i-1]; isNumber(before[len(before)-1:]) && isNumber(words[i][:1]) {
			return text
		}
	}
	return strings.Join(words, "")
}
