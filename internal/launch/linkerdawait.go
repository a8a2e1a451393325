package launch

import (
	"slices"
	"strings"

	"github.com/lastcall/lastcall/internal/version"
)

// linkerd-await's own flags. Those that take a value may have it in the next word.
var (
	linkerdSwitches   = []string{"-S", "--shutdown", "-v", "--verbose", "--timeout-fatal", "-V", "--version", "-h", "--help"}
	linkerdValueFlags = []string{"-p", "--port", "-b", "--backoff", "-t", "--timeout"}
)

// ParseLinkerdAwait is ParseAwait for an initd that has that program's name, and so must read a command line as it does.
func ParseLinkerdAwait(args []string, getenv func(string) string) (Await, Given, []error, error) {
	return parseAwait(args, getenv, func(flags *flagSet, args []string) ([]string, error) {
		wantsVersion := flags.BoolP("version", "V", false, "print the version")
		command, err := flags.parse(args)
		if err == nil && flags.ArgsLenAtDash() < 0 {
			var late []string
			command, late = takeLinkerdFlags(command)
			_, err = flags.parse(late)
		}
		if err == nil && *wantsVersion {
			err = Help("linkerd-await " + version.Version + " (Lastcall's initd)\n")
		}
		return command, err
	})
}

// takeLinkerdFlags reads up to a "--". It leaves the command any other flag, which the original would refuse.
func takeLinkerdFlags(words []string) (command, flags []string) {
	for i := 0; i < len(words); i++ {
		if words[i] == "--" {
			return append(command, words[i+1:]...), flags
		}
		isFlag, needsValue := readLinkerdFlag(words[i])
		if !isFlag {
			command = append(command, words[i])
			continue
		}
		flags = append(flags, words[i])
		if needsValue && i+1 < len(words) {
			i++
			flags = append(flags, words[i])
		}
	}
	return command, flags
}

func readLinkerdFlag(word string) (isFlag, needsValue bool) {
	if strings.HasPrefix(word, "--") {
		name, _, hasValue := strings.Cut(word, "=")
		takesValue := slices.Contains(linkerdValueFlags, name)
		return takesValue || slices.Contains(linkerdSwitches, name), takesValue && !hasValue
	}
	// Short flags may share a word, as in -Svp4191.
	letters, isShort := strings.CutPrefix(word, "-")
	if !isShort || letters == "" {
		return false, false
	}
	for i, letter := range letters {
		if slices.Contains(linkerdValueFlags, "-"+string(letter)) {
			return true, i == len(letters)-1
		}
		if !slices.Contains(linkerdSwitches, "-"+string(letter)) {
			return false, false
		}
	}
	return true, false
}
