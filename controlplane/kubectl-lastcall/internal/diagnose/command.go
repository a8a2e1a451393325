package diagnose

import (
	"slices"
	"strings"
)

// Command is one step of a remedy.
type Command struct {
	// Note is what to know before running it.
	Note string `json:"note,omitempty"`
	Line string `json:"command"`

	// These are the parts of Line.
	start, target, flags string
	// comesLast is set for one that ends pods, and so must follow every change to them.
	comesLast bool
}

func newCommand(note, start, target, flags string) Command {
	return Command{Note: note, Line: strings.TrimSpace(start + " " + target + " " + flags), start: start, target: target, flags: flags}
}

// Commands joins the remedies of all the pods. Those that differ only in their targets become one, with a line for each note.
func (r Report) Commands() (commands []Command) {
	var kinds []Command
	targets, notes := map[Command][]string{}, map[Command][]string{}
	for _, row := range r.Items {
		for _, command := range row.Remedy {
			kind := Command{start: command.start, flags: command.flags, comesLast: command.comesLast}
			if targets[kind] == nil {
				kinds = append(kinds, kind)
			}
			targets[kind], notes[kind] = append(targets[kind], command.target), append(notes[kind], command.Note)
		}
	}
	join := func(items []string, separator string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), separator)
	}
	for _, last := range []bool{false, true} {
		for _, kind := range kinds {
			if kind.comesLast == last {
				note := strings.TrimSpace(join(notes[kind], "\n"))
				commands = append(commands, newCommand(note, kind.start, join(targets[kind], " "), kind.flags))
			}
		}
	}
	return commands
}
