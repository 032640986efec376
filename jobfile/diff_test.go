package jobfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/messages"
)

func specOf(t *testing.T, section, body string) *messages.ServiceSpec {
	t.Helper()
	request, _ := mustRead(t, fmt.Sprintf("{troupe: 1, %s: {a: %s}}", section, body), Options{})
	return request.Services[0].Spec.WithDefaults()
}

func TestDifferencesAreSpelledAsInTheFile(t *testing.T) {
	before := specOf(t, "services",
		`{command: ./web -v, env: {A: "1", B: same}, resources: {memory: 1g}, ports: {http: }}`)
	after := specOf(t, "services", `{command: [./web, "a, b"], env: {B: same, C: ""}, resources: {memory: 1.5g, devices: {gpu: .25}},
		ports: {http: {static: 80}}, state: loaded, stop: {grace: 3600s}, placement: {constraints: "labels.z in (b,a)"}}`)
	same(t, DiffSpecs(before, after), []Difference{
		{"command", "./web -v", `[./web, "a, b"]`},
		{"env.A", "1", ""},
		{"env.C", "", `""`},
		{"placement.constraints", "", `["labels.z in (a, b)"]`},
		{"ports.http", "{}", "{static: 80}"},
		{"resources.devices.gpu", "", "0.25"},
		{"resources.memory", "1GiB", "1536MiB"},
		{"state", "running", "loaded"},
		{"stop.grace", "10s", "1h"},
	})
	same(t, DiffSpecs(after, after), nil)
	same(t, DiffSpecs(nil, specOf(t, "jobs", "{command: x, completions: 2, priority: 50}")), []Difference{
		{"command", "", "x"}, {"completions", "", "2"},
	})
}

func TestDifferencesOfPools(t *testing.T) {
	request, _ := mustRead(t, load(t, "testdata/every-key.yaml"), Options{Vars: map[string]string{"tag": "1"}})
	var before *messages.Pool
	var got []Difference
	for _, declared := range request.Pools {
		got, before = append(got, DiffPools(before, declared.Pool)...), declared.Pool
	}
	same(t, got, []Difference{
		{"count", "", "20"},
		{"cidr", "", "192.0.2.0/24"}, {"count", "20", ""},
		{"cidr", "192.0.2.0/24", ""}, {"ports", "", "9000-9099"},
		{"ports", "9000-9099", ""}, {"values", "", "[007, no]"},
	})
}

func TestWhatIsSpelledReadsBackTheSame(t *testing.T) {
	request, _ := mustRead(t, load(t, "testdata/every-key.yaml"), Options{
		Vars: map[string]string{"tag": "a: #b\n\x1b"},
	})
	for _, declared := range request.Services {
		want := declared.Spec.WithDefaults()
		text := fmt.Sprintf("troupe: 1\nnamespace: shop\n%ss:\n %s:\n", want.KindName(), want.Name)
		var previous []string
		for _, d := range diff(nil, keys.FlattenSpec(want)) {
			if d.Key == "(directory)" {
				continue
			}
			path := strings.Split(d.Key, ".")
			for depth, key := range path {
				if depth >= len(previous) || !slices.Equal(path[:depth+1], previous[:depth+1]) {
					text += fmt.Sprintf("\n  %*s%s:", depth, "", key)
				}
			}
			text, previous = text+" "+d.New, path
		}
		got, _ := mustRead(t, text, Options{})
		same(t, got.Services[0].Spec.WithDefaults(), want)
	}
}
