package profile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/lastcall/lastcall/internal/human"
)

// CNI describes the plugin with which a mesh can redirect a pod's traffic, in place of an init container.
type CNI struct {
	// Validator is the init container that tests the plugin's work. It needs the proxy's ports to be free.
	Validator string `json:"validator"`
	// OverlooksNativeIn is a regular expression for the versions in which the plugin looks only in spec.containers.
	OverlooksNativeIn string `json:"overlooksNativeIn"`

	oldVersions *regexp.Regexp
}

func (c *CNI) compile() (err error) {
	c.oldVersions = nil
	if c.OverlooksNativeIn == "" {
		return nil
	}
	if c.oldVersions, err = regexp.Compile(c.OverlooksNativeIn); err != nil {
		return fmt.Errorf("cni.overlooksNativeIn %s is not a regular expression", human.Quote(c.OverlooksNativeIn))
	}
	return nil
}

// PluginOverlooksNative reports whether the pod relies on a CNI plugin that would not see this proxy if it were native.
// The version is the tag of the proxy's image, or the value of a mark.
func (p *Profile) PluginOverlooksNative(pod *corev1.Pod, proxy *corev1.Container) bool {
	redirects := func(c corev1.Container) bool {
		return c.Name != p.CNI.Validator && slices.Contains(p.SkipPort.InitContainers, c.Name)
	}
	if p.CNI.oldVersions == nil || slices.ContainsFunc(pod.Spec.InitContainers, redirects) {
		return false
	}
	tag := strings.TrimPrefix(proxy.Image, withoutVersion(proxy.Image)+":")
	isOld := func(mark string) bool { return p.CNI.oldVersions.MatchString(pod.Annotations[mark]) }
	return p.CNI.oldVersions.MatchString(tag) || slices.ContainsFunc(p.Marks, isOld)
}

// longestConfig bounds the YAML that we parse, which takes hundreds of times its size. A real one has a few lines.
const longestConfig = 8 << 10

// NoHold is how a pod tells its mesh not to hold the workload.
type NoHold struct {
	Annotation string `json:"annotation"`
	// Field is set if the annotation is a YAML or JSON object, and Value is that of one of its fields.
	Field string `json:"field"`
	Value string `json:"value"`
}

// AskedIn reports whether a pod's annotations say so.
func (n NoHold) AskedIn(annotations map[string]string) bool {
	text, present := annotations[n.Annotation]
	if !present || len(text) > longestConfig {
		return false
	}
	if n.Field != "" {
		text = fieldOf(text, n.Field)
	}
	return strings.EqualFold(strings.TrimSpace(text), n.Value)
}

// fieldOf reads nodes and not a map, for which the library would expand aliases and compare each key with every other.
func fieldOf(object, field string) (value string) {
	var document yaml.Node
	if yaml.Unmarshal([]byte(object), &document) != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return "" // the mesh reports what it cannot read
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if pair[0].Value == field {
			value = pair[1].Value
		}
	}
	return value
}
