package launch

import "errors"

// Install is `initd install`.
type Install struct {
	// Directory gets a copy of initd.
	Directory string
}

// Args returns what follows the program's name.
func (i Install) Args() []string { return []string{InstallCommand, i.Directory} }

// ParseInstall reads what follows the word "install".
func ParseInstall(args []string) (Install, error) {
	rest, err := newFlagSet("Usage: initd install DIR", "").parse(args)
	if err != nil {
		return Install{}, err
	}
	if len(rest) != 1 {
		return Install{}, errors.New("install needs one directory")
	}
	return Install{Directory: rest[0]}, nil
}
