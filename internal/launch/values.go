package launch

import (
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// kind is how the flags of one type are read and written.
type kind[T any] struct {
	// name is shown in the help.
	name string
	// set stores what people type in a field.
	set    func(field *T, text string) error
	format func(T) string
}

// define binds a flag to a field, whose present value is its default.
func (k kind[T]) define(flags *flagSet, field *T, name, usage string) {
	var zero T
	flags.add(name, usage, &value{
		kind: k.name, zero: k.format(zero),
		set: func(text string) error { return k.set(field, text) },
		get: func() string { return k.format(*field) },
	})
}

// single is a kind whose field keeps its value if the text is unclear.
func single[T any](name string, parse func(string) (T, error), format func(T) string) kind[T] {
	return kind[T]{name: name, format: format, set: func(field *T, text string) error {
		parsed, err := parse(text)
		if err == nil {
			*field = parsed
		}
		return err
	}}
}

// listOf is a kind whose flag may be repeated, or hold several items between commas.
func listOf[T any](item kind[T]) kind[[]T] {
	set := func(field *[]T, text string) error {
		for _, word := range human.List(text) {
			var parsed T
			if err := item.set(&parsed, word); err != nil {
				return err
			}
			*field = append(*field, parsed)
		}
		return nil
	}
	format := func(items []T) string {
		words := make([]string, len(items))
		for i := range items {
			words[i] = item.format(items[i])
		}
		return strings.Join(words, ",")
	}
	return kind[[]T]{item.name, set, format}
}

// jsonOf is a kind whose value is JSON that passes check.
func jsonOf[T any](check func(T) error) kind[T] {
	return single("json", func(text string) (parsed T, err error) {
		if err := json.Unmarshal([]byte(text), &parsed); err != nil {
			return parsed, err
		}
		return parsed, check(parsed)
	}, toJSON[T])
}

func toJSON[T any](value T) string {
	encoded, _ := json.Marshal(value) // cannot fail for our types
	return string(encoded)
}

// textOf is a kind whose value is any text that passes check.
func textOf(name string, check func(string) error) kind[string] {
	return single(name, func(text string) (string, error) { return text, check(text) }, func(text string) string { return text })
}

func durationUpTo(limit time.Duration) kind[time.Duration] {
	return single("duration", func(text string) (time.Duration, error) { return human.Duration(text, limit) }, time.Duration.String)
}

var (
	// An unclear switch is off, whatever its default.
	boolFlag = kind[bool]{name: "bool", format: strconv.FormatBool, set: func(field *bool, text string) (err error) {
		*field, err = human.Bool(text)
		return err
	}}
	textFlag     = textOf("string", anything[string])
	filesFlag    = listOf(textOf("file", anything[string]))
	namesFlag    = listOf(textOf("container", checkContainerName))
	urlFlag      = textOf("url", checkOptionalURL)
	portFlag     = single("port", human.Port, strconv.Itoa)
	codeFlag     = single("code", parseExitCode, strconv.Itoa)
	signalFlag   = single("signal", ParseSignal, func(signal Signal) string { return string(signal) })
	graceFlag    = durationUpTo(names.MaxGrace)
	durationFlag = durationUpTo(human.Unlimited)
)

// optionalCodeFlag tells an exit code of 0 from none.
var optionalCodeFlag = single("code", func(text string) (*int, error) {
	code, err := parseExitCode(text)
	return &code, err
}, toJSON[*int])

func anything[T any](T) error { return nil }

// checkContainerName keeps a name from leading out of the shared directory.
func checkContainerName(name string) error {
	if name != path.Base(name) {
		return fmt.Errorf("%s is not a container name", human.Quote(name))
	}
	return nil
}

func parseExitCode(text string) (int, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%s is not an exit code from 0 to 255", human.Quote(text))
	}
	return int(code), nil
}

// checkOptionalURL allows an empty flag, which overrides a variable of the image.
func checkOptionalURL(address string) error {
	if address == "" {
		return nil
	}
	return ValidateURL(address)
}

// ValidateURL rejects a URL that initd could never call.
func ValidateURL(address string) error {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "tcp" {
		return fmt.Errorf("%s is not an http, https or tcp URL", human.Quote(address))
	}
	return nil
}
