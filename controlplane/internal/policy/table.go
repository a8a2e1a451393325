package policy

import (
	"github.com/lastcall/lastcall/internal/human"
	"github.com/lastcall/lastcall/internal/names"
)

// Annotation is one that users set.
type Annotation struct {
	Key string
	// Syntax names a definition in the chart's schema.
	Syntax string
	// Default and Meaning are for docs/configuration.md, from where the links are read.
	Default, Meaning string
	// read is nil for a key that holds a container's name.
	read func(a *Annotations, text string) error
}

// Table is what the parser reads, and what `make generate` writes into the chart's schema and the manual.
var Table = []Annotation{
	{
		Key: names.Enabled, Syntax: "flagValue", Default: "true",
		Meaning: "False [leaves the pod alone](scope.md#leave-one-job-alone). This also works as a label, on the pod or on its " +
			"namespace",
		read: (*Annotations).readEnabled,
	},
	{
		Key: names.Sidecars, Syntax: "namesValue",
		Meaning: "[Containers that are sidecars](own-sidecar.md#say-which-container-is-which), beside those that a profile knows. " +
			"Every other container is the workload",
		read: func(a *Annotations, text string) error { return set(&a.Sidecars, readNames, text) },
	},
	{
		Key: names.Workload, Syntax: "namesValue",
		Meaning: "[Containers that are the work](own-sidecar.md#say-which-container-is-which). Every other container is a sidecar," +
			" whatever the profiles say",
		read: func(a *Annotations, text string) error { return set(&a.Workload, readNames, text) },
	},
	{
		Key: names.CommandPrefix + "<container>", Syntax: "commandValue",
		Meaning: "[That sidecar's entrypoint](own-sidecar.md#for-one-job), if its spec has no `command`",
	},
	{
		Key: names.Method, Syntax: "methodValue", Default: "auto",
		Meaning: "`initd`, `native` or `replace`, to [choose the method](methods.md#how-lastcall-chooses) yourself",
		read:    func(a *Annotations, text string) error { return set(&a.Method, readMethod, text) },
	},
	{
		Key: names.HoldWorkload, Syntax: "flagValue",
		Meaning: "True [makes the workload wait](startup.md#wait-for-any-other-sidecar) for every sidecar, and false for none. If " +
			"it is not set, the workload waits for mesh proxies",
		read: func(a *Annotations, text string) error { return set(&a.HoldWorkload, readOptionalBool, text) },
	},
	{
		Key: names.WrapWorkload, Syntax: "flagValue", Default: "false",
		Meaning: "Use [the fast path](fast-path.md), which ends the pod sooner and needs no controlplane",
		read:    func(a *Annotations, text string) error { return set(&a.WrapWorkload, human.Bool, text) },
	},
	{
		Key: names.Grace, Syntax: "timeValue", Default: "10s",
		Meaning: "[The time that a sidecar has to stop](stopping.md#give-a-sidecar-more-time-to-stop) before it is killed. If it " +
			"is not set, every sidecar but a proxy gets the pod's own grace, if that is longer. At most 1h",
		read: (*Annotations).readGrace,
	},
	{
		Key: names.Linger, Syntax: "timeValue", Default: "0",
		Meaning: "[Keep the sidecars up this long](stopping.md#keep-the-sidecars-up-for-a-while) after the workload has ended. At " +
			"most 24h",
		read: func(a *Annotations, text string) error { return set(&a.Linger, readLinger, text) },
	},
	{
		Key: names.KeepOnFailure, Syntax: "flagValue", Default: "false",
		Meaning: "[Leave the sidecars up](stopping.md#keep-a-failed-pod-for-debugging) if the workload fails",
		read:    func(a *Annotations, text string) error { return set(&a.KeepOnFailure, human.Bool, text) },
	},
	{
		Key: names.RestartSidecars, Syntax: "flagValue", Default: "true",
		Meaning: "[Start a sidecar again](supervision.md#when-a-sidecar-crashes) when it crashes",
		read:    func(a *Annotations, text string) error { return set(&a.RestartSidecars, human.Bool, text) },
	},
	{
		Key: names.OrderShutdown, Syntax: "flagValue", Default: "true",
		Meaning: "In a deleted pod, [keep the sidecars up](supervision.md#when-a-pod-is-cut-short) until the workload has exited",
		read:    func(a *Annotations, text string) error { return set(&a.OrderShutdown, human.Bool, text) },
	},
	{
		Key: names.Port, Syntax: "portValue", Default: "4290",
		Meaning: "[The first port](own-sidecar.md#if-port-4290-is-taken) that the webhook gives initd. At least 1024",
		read:    func(a *Annotations, text string) error { return set(&a.Port, readPort, text) },
	},
}
