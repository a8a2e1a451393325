package profile

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/lastcall/lastcall/controlplane/internal/yamldoc"
	"github.com/lastcall/lastcall/internal/human"
)

//go:embed builtin.yaml
var builtin []byte

// Builtin returns the profiles that ship with Lastcall.
func Builtin() Set {
	set, err := Set{}.with(bytes.NewReader(builtin))
	if err != nil {
		panic(err)
	}
	for _, p := range set {
		p.builtIn = true
	}
	return set
}

// Load returns the built-in profiles, with those of an operator's YAML list ahead of them.
func Load(source io.Reader) (Set, error) {
	return Builtin().with(source)
}

// LoadFile is Load for a path, which may be empty.
func LoadFile(path string) (Set, error) {
	if path == "" {
		return Builtin(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	set, err := Load(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}

func (s Set) with(source io.Reader) (Set, error) {
	entries, err := readEntries(source)
	if err != nil {
		return nil, err
	}
	var added Set
	for i, entry := range entries {
		p, err := s.decode(entry)
		if err == nil && added.Named(p.Name) != nil {
			err = errors.New("an earlier profile has this name")
		}
		if err != nil {
			return nil, fmt.Errorf("profile %d (%s): %w", i+1, human.Quote(p.Name), err)
		}
		added = append(added, p)
	}
	inherited := slices.DeleteFunc(s, func(p *Profile) bool { return added.Named(p.Name) != nil })
	return slices.DeleteFunc(append(added, inherited...), func(p *Profile) bool { return p.Disabled }), nil
}

func readEntries(source io.Reader) (entries []json.RawMessage, err error) {
	documents, err := yamldoc.Read(source)
	if err != nil {
		return nil, err
	}
	for _, d := range documents {
		if d.JSON == nil {
			continue
		}
		var list []json.RawMessage
		if json.Unmarshal(d.JSON, &list) != nil {
			return nil, errors.New(`expected a list of profiles, each starting with "- name:"`)
		}
		if _, err := yaml.YAMLToJSONStrict(d.Text); err != nil && !json.Valid(d.Text) { // a key given twice
			return nil, err
		}
		entries = append(entries, list...)
	}
	return entries, nil
}

// decode reads entry on top of the profile that it overrides, if any. It never returns nil.
func (s Set) decode(entry json.RawMessage) (*Profile, error) {
	p := &Profile{}
	_ = json.Unmarshal(entry, p) // only for the name
	if overridden := s.Named(p.Name); overridden != nil {
		p = overridden
	}
	unknown, err := strictjson.UnmarshalStrict(entry, p)
	if err := errors.Join(append(unknown, err)...); err != nil {
		return p, err
	}
	return p, p.validate()
}

// validate refuses a profile that cannot work. One that only has a field too many still loads.
func (p *Profile) validate() error {
	if p.Name == "" {
		return errors.New("name is missing")
	}
	for _, check := range []func() error{p.validateMatching, p.validateStart, p.validateStop, p.validateMesh} {
		if err := check(); err != nil {
			return err
		}
	}
	return cmp.Or(p.CNI.compile(), p.LeaveAlone.compile("leaveAlone"), p.NotNative.compile("notNative"),
		p.NotReplaced.compile("notReplaced"), p.NotReordered.compile("notReordered"))
}

func (p *Profile) validateMatching() error {
	for _, name := range slices.Concat(p.Containers, p.MarkedContainers) {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return fmt.Errorf("%s is not a container name", human.Quote(name))
		}
	}
	for _, mark := range p.Marks {
		if !isKey(mark) {
			return fmt.Errorf("the mark %s is not the key of a label or an annotation", human.Quote(mark))
		}
	}
	isRepository := func(image string) bool { return image != "" && image == withoutVersion(image) }
	for _, image := range p.KnownImages {
		if !isRepository(image) {
			return fmt.Errorf("knownImages holds %s; give a repository, with no tag or digest", human.Quote(image))
		}
	}
	switch {
	case len(p.MarkedContainers) > 0 && len(p.Marks) == 0:
		return errors.New("markedContainers needs marks")
	case len(p.Containers)+len(p.MarkedContainers)+len(p.KnownImages) > 0:
		return nil
	case p.LeaveAlone.isSet(), p.NotNative.isSet(), p.NotReplaced.isSet(), p.NotReordered.isSet():
		return nil
	case len(p.Images) == 0:
		return errors.New("it needs containers or images to match, or leaveAlone, notNative, notReplaced or notReordered")
	case !slices.ContainsFunc(p.Images, isRepository):
		return fmt.Errorf("images holds %s, which matches nothing; give a repository, with no tag or digest", human.Quote(p.Images[0]))
	}
	return nil
}

func (p *Profile) validateStart() error {
	program := slices.Concat(p.Entrypoint, p.Args)
	switch {
	case len(program) > 0 && program[0] == "":
		return errors.New("entrypoint or args starts with an empty word, where the program should be")
	case len(p.Args) > 0 && len(p.Entrypoint) == 0 && !p.CommandInArgs:
		return errors.New("args needs entrypoint, or commandInArgs if the image has none")
	case !slices.Contains([]Probe{"", ProbeLocalhost, ProbePodIP, ProbeIgnore}, p.Probe):
		return fmt.Errorf("probe is %s, but must be localhost, podIP or ignore", human.Quote(string(p.Probe)))
	case !isURL(p.ReadyURL, "http", "https", "tcp"):
		return fmt.Errorf("readyURL %s is not an http, https or tcp URL", human.Quote(p.ReadyURL))
	}
	return nil
}

func (p *Profile) validateStop() error {
	switch {
	case !isURL(p.QuitURL, "http", "https"):
		return fmt.Errorf("quitURL %s is not an http or https URL", human.Quote(p.QuitURL))
	case (p.Ignore || p.EndedByOwner) && p.CarriesTraffic:
		return errors.New("ignore and endedByOwner contradict carriesTraffic: a proxy has to be stopped")
	}
	return nil
}

func (p *Profile) validateMesh() error {
	skip := p.SkipPort
	switch {
	case skip.Annotation != "" && !isKey(skip.Annotation):
		return fmt.Errorf("skipPort.annotation %s is not an annotation key", human.Quote(skip.Annotation))
	case len(skip.InitContainers) > 0 && skip.Flag == "":
		return errors.New("skipPort.initContainers needs skipPort.flag, the flag that lists the ports")
	case strings.Trim(skip.PluginPorts, "0123456789,-") != "":
		return fmt.Errorf("skipPort.pluginPorts %s is not a list such as 4190,4191", human.Quote(skip.PluginPorts))
	case p.NativeAnnotation != "" && !isKey(p.NativeAnnotation):
		return fmt.Errorf("nativeAnnotation %s is not an annotation key", human.Quote(p.NativeAnnotation))
	case p.ProbesMark != "" && !isKey(p.ProbesMark):
		return fmt.Errorf("probesMark %s is not an annotation key", human.Quote(p.ProbesMark))
	case p.NoHold.Annotation != "" && p.NoHold.Value == "":
		return errors.New("noHold needs the value that its annotation has")
	}
	return nil
}

func isKey(text string) bool { return len(validation.IsQualifiedName(text)) == 0 }

// isURL forbids commas and spaces, at which initd splits its lists.
func isURL(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return text == "" || err == nil && u.Host != "" && slices.Contains(schemes, u.Scheme) && !strings.ContainsAny(text, ", ")
}
