package launch

import (
	"encoding/json"
	"fmt"
	"path"
	"strconv"

	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/restart"
)

// How the flags that only Sidecar has are read and spelt.

func (s *Sidecar) stopAfter() string {
	if len(s.StopAfter) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(s.StopAfter) // cannot fail for this type
	return string(encoded)
}

func (s *Sidecar) setStopAfter(text string) error {
	var dependents []restart.Dependent
	if err := json.Unmarshal([]byte(text), &dependents); err != nil {
		return err
	}
	for _, dependent := range dependents {
		if err := checkContainerName(dependent.Name); err != nil {
			return err
		}
	}
	s.StopAfter = dependents
	return nil
}

func (s *flagSet) containers(field *[]string, name, usage string) {
	s.list(name, "container", usage, func() []string { return *field }, func(container string) error {
		err := checkContainerName(container)
		if err == nil {
			*field = append(*field, container)
		}
		return err
	})
}

// checkContainerName keeps a name from leading out of the shared directory.
func checkContainerName(name string) error {
	if name != path.Base(name) {
		return fmt.Errorf("%s is not a container name", human.Quote(name))
	}
	return nil
}

func (s *Sidecar) successCodes() (items []string) {
	for _, code := range s.SuccessCodes {
		items = append(items, strconv.Itoa(code))
	}
	return items
}

func (s *Sidecar) addSuccessCode(text string) error {
	code, err := parseExitCode(text)
	if err == nil {
		s.SuccessCodes = append(s.SuccessCodes, code)
	}
	return err
}

func (s *Sidecar) termExitCode() string {
	if s.TermExitCode == nil {
		return ""
	}
	return strconv.Itoa(*s.TermExitCode)
}

func (s *Sidecar) setTermExitCode(text string) error {
	code, err := parseExitCode(text)
	if err == nil {
		s.TermExitCode = &code
	}
	return err
}

func parseExitCode(text string) (int, error) {
	code, err := strconv.ParseUint(text, 10, 8)
	if err != nil {
		return 0, fmt.Errorf("%s is not an exit code from 0 to 255", human.Quote(text))
	}
	return int(code), nil
}
