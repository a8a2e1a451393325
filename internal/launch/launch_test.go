package launch

import (
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lastcall/lastcall/hack/property"
	"github.com/lastcall/lastcall/internal/restart"
)

func noVariables(string) string { return "" }

func oneOf[V any](values ...V) *rapid.Generator[any] { return rapid.SampledFrom(values).AsAny() }

// fill draws every field by its type, so that a field with no flag fails the round trip.
func fill[Launch Sidecar | Await | PreStop | Rescue](t *rapid.T) (launch Launch) {
	byType := map[reflect.Type]*rapid.Generator[any]{
		reflect.TypeFor[bool]():          oneOf(false, true),
		reflect.TypeFor[int]():           oneOf(1, 4191, 65535),
		reflect.TypeFor[string]():        oneOf("", "--", "two words", "a=b,$(C)"),
		reflect.TypeFor[time.Duration](): oneOf(0, 1500*time.Microsecond, 10*time.Second, time.Hour),
		reflect.TypeFor[[]int]():         oneOf(nil, []int{2, 143}),
		reflect.TypeFor[[]string]():      oneOf(nil, []string{"http://localhost:1/a?b=c", "tcp://pod-ip:2"}),
		reflect.TypeFor[Hold]():          oneOf(Hold{}, Hold{Files: []string{"/a", "/b"}, Timeout: time.Minute}),
		reflect.TypeFor[Readiness](): oneOf(Readiness{},
			Readiness{File: "/a", Timeout: time.Minute, Probes: []Probe{{Exec: []string{"a b"}}}}),
		reflect.TypeFor[Probe]():    oneOf(Probe{}, Probe{URLs: []string{"tcp://localhost:1"}, TimeoutSeconds: 2}),
		reflect.TypeFor[Rewrites](): oneOf(nil, Rewrites{syscall.SIGTERM: syscall.SIGQUIT, syscall.SIGHUP: 0}),
		reflect.TypeFor[*int]():     oneOf(nil, new(0), new(143)),
		reflect.TypeFor[Signal]():   oneOf[Signal]("", "SIGQUIT", "37"),
		reflect.TypeFor[Hook](): oneOf(Hook{}, Hook{Exec: &ExecHook{Command: []string{"sh", "-c", "a, b"}}}, Hook{Sleep: &SleepHook{}},
			Hook{HTTPGet: &HTTPHook{Port: 80, PortName: "http", Path: "/a?b", Headers: []Header{{Name: "A", Value: "b"}}}}),
		reflect.TypeFor[[]restart.Dependent](): oneOf(nil, []restart.Dependent{{Name: "main", Sidecar: true, Policy: restart.Policy{
			Mode: restart.Never, Rules: []restart.Rule{{Operator: "In", ExitCodes: []int32{1}}},
		}}}),
	}
	byName := map[string]*rapid.Generator[any]{
		"Command":     oneOf([]string{"await"}, []string{"--port=1", "--", "a b"}),
		"QuitURL":     oneOf("", "http://localhost:1/a,b"),
		"Tombstone":   oneOf("/dir/name"),
		"Outlive":     oneOf(nil, []string{"main", "helper"}),
		"Reruns":      oneOf(nil, []string{"main"}),
		"Lock":        oneOf("/dir/name"),
		"ContainerID": oneOf("0123456789abcdef"),
	}
	for field, value := range reflect.ValueOf(&launch).Elem().Fields() {
		generator := byName[field.Name]
		if generator == nil {
			generator = byType[field.Type]
		}
		value.Set(reflect.ValueOf(generator.Draw(t, field.Name)))
	}
	return launch
}

func same[Launch Sidecar | Await | PreStop | Rescue](t *rapid.T, got, want Launch, problems []error, err error) {
	t.Helper()
	if !reflect.DeepEqual(got, want) || len(problems) > 0 || err != nil {
		t.Fatalf("got %+v\nwant %+v\n%v %v", got, want, problems, err)
	}
}

func TestASidecarComesBackFromItsFlagsAndFromItsVariables(t *testing.T) {
	property.Check(t, 100, func(t *rapid.T) {
		want := fill[Sidecar](t)
		got, problems, err := ParseSidecar(want.Args(), noVariables)
		same(t, got, want, problems, err)
		same(t, ReadSidecar(want.Args(), noVariables), want, nil, nil)

		variables := want.Variables()
		got, problems, err = ParseSidecar(append([]string{"--"}, want.Command...), func(name string) string { return variables[name] })
		same(t, got, want, problems, err)
	})
}

func TestTheOtherCommandsComeBackFromTheirFlags(t *testing.T) {
	property.Check(t, 100, func(t *rapid.T) {
		await := fill[Await](t)
		gotAwait, _, problems, err := ParseAwait(await.Args()[1:], noVariables)
		same(t, gotAwait, await, problems, err)

		preStop := fill[PreStop](t)
		gotPreStop, err := ParsePreStop(preStop.Args()[1:])
		same(t, gotPreStop, preStop, nil, err)

		rescue := fill[Rescue](t)
		gotRescue, err := ParseRescue(rescue.Args()[1:])
		same(t, gotRescue, rescue, nil, err)
	})
	if got, err := ParseInstall(Install{Directory: "/dir"}.Args()[1:]); got.Directory != "/dir" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestPinnedDefaultsOverrideAnImagesVariables(t *testing.T) {
	image := NewSidecar()
	image.Grace, image.QuitURL, image.PublicKeys = time.Hour, "http://localhost:1/quit", "theirs"
	variables := image.Variables()
	want := NewSidecar()
	want.Command, want.TrustLoopback = []string{"proxy"}, false
	if got := ReadSidecar(want.Args(), func(name string) string { return variables[name] }); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheNamedVariableIsItsFlagsOwn(t *testing.T) {
	s := NewSidecar()
	s.PodUID = "uid"
	if got := s.Variables(); got[PodUIDVariable] != "uid" {
		t.Errorf("got %v", got)
	}
}

func TestAnOnlookerReadsPastWhatItDoesNotUnderstand(t *testing.T) {
	got := ReadSidecar([]string{"--newer=1", "--grace=$(GRACE)", "--port", "5000", "proxy", "--port=80"}, noVariables)
	if got.Port != 5000 || !reflect.DeepEqual(got.Command, []string{"proxy", "--port=80"}) {
		t.Errorf("got %+v", got)
	}
}

func TestSignalsAreReadAsRuntimesReadThem(t *testing.T) {
	for text, want := range map[string]Signal{
		"SIGQUIT": "SIGQUIT", "int": "SIGINT", "SIGIOT": "SIGABRT", "3": "3", "SIGRTMIN": "34", "SIGRTMIN+3": "37", "RTMAX-1": "63",
		"": "", "0": "", "65": "", "-3": "", "SIGRTMIN+31": "", "SIGBOGUS": "",
	} {
		if got, err := ParseSignal(text); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

// Each line of the input is a word of the command line. The last is also the value of every variable.
func FuzzCommandLine(f *testing.F) {
	checkSeed := property.SoundSeeds(f, "--grace=5s\n--port\n4290\n--stop-signal=QUIT\n--quit-url=http://localhost:1/q\n--\nproxy\n")
	f.Add("--tombstone=/a/main\n--url=tcp://pod-ip:2\n--\nwork\n1")
	f.Add("--shutdown\n-b\n1s\n--timeout=2m\nwork\n")
	f.Fuzz(func(t *testing.T, text string) {
		args := strings.Split(text, "\n")
		getenv := func(string) string { return args[len(args)-1] }
		_, _, _, _ = ParseAwait(args, getenv)
		_, _, _, _ = ParseLinkerdAwait(args, getenv)
		_, _ = ParsePreStop(args)
		_, _ = ParseRescue(args)
		_, _ = ParseInstall(args)
		ReadSidecar(args, getenv)

		parsed, _, err := ParseSidecar(args, getenv)
		checkSeed(t, text, err == nil)
		if err != nil {
			return
		}
		again, problems, err := ParseSidecar(parsed.Args(), noVariables)
		if err != nil || len(problems) > 0 || !slices.Equal(again.Args(), parsed.Args()) {
			t.Fatalf("%q came back as %q: %v %v", parsed.Args(), again.Args(), problems, err)
		}
	})
}
