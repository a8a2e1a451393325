package profile

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lastcall/lastcall/internal/human"
)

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
