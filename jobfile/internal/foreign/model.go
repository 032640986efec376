// Package foreign is what the readers of other systems' files share: a model of a job file, which
// they fill in and this package prints, and the notes that say what did not carry over.
package foreign

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
)

// UnitLoader is the variable in which units get the script that reads their environment files.
const UnitLoader = "UNIT_LOADER"

// Workload is a service or job. Its fields are the keys of a job file.
type Workload struct {
	Namespace string `yaml:"-"`
	Name      string `yaml:"-"`
	Job       bool   `yaml:"-"`
	// At is where the user declared it.
	At Place `yaml:"-"`
	// Origins has where its keys came from, for the faults that are found in their values later.
	Origins map[string]Place `yaml:"-"`
	// Dir, if set, is what its paths are relative to.
	Dir string `yaml:"-"`

	State        string            `yaml:"state,omitempty"`
	Image        string            `yaml:"image,omitempty"`
	Pull         string            `yaml:"pull,omitempty"`
	Entrypoint   *Command          `yaml:"entrypoint,omitempty"`
	Command      *Command          `yaml:"command,omitempty"`
	Replicas     *int              `yaml:"replicas,omitempty"`
	Completions  *int              `yaml:"completions,omitempty"`
	Each         []int             `yaml:"each,omitempty"`
	Global       bool              `yaml:"global,omitempty"`
	Schedule     string            `yaml:"schedule,omitempty"`
	Timezone     string            `yaml:"timezone,omitempty"`
	Timeout      Duration          `yaml:"timeout,omitempty"`
	Priority     int               `yaml:"priority,omitempty"`
	After        []string          `yaml:"after,omitempty"`
	User         string            `yaml:"user,omitempty"`
	Workdir      string            `yaml:"workdir,omitempty"`
	Env          map[string]string `yaml:"env,omitempty"`
	Files        map[string]File   `yaml:"files,omitempty"`
	Volumes      []Mount           `yaml:"volumes,omitempty"`
	ImageVolumes string            `yaml:"image_volumes,omitempty"`
	Ports        map[string]Port   `yaml:"ports,omitempty"`
	Resources    Resources         `yaml:"resources,omitempty"`
	Health       *Health           `yaml:"health,omitempty"`
	Hooks        Hooks             `yaml:"hooks,omitempty"`
	Sidecars     map[string]Side   `yaml:"sidecars,omitempty"`
	Restart      Restart           `yaml:"restart,omitempty"`
	Update       Update            `yaml:"update,omitempty"`
	Stop         Stop              `yaml:"stop,omitempty"`
	Placement    Placement         `yaml:"placement,omitempty"`
	Labels       map[string]string `yaml:"labels,omitempty"`
}

// NewWorkload returns a workload whose maps can be written to.
func NewWorkload(namespace, name string, at Place) *Workload {
	return &Workload{
		Namespace: namespace, Name: name, At: at, Origins: map[string]Place{},
		Env: map[string]string{}, Files: map[string]File{}, Ports: map[string]Port{},
		Sidecars: map[string]Side{}, Labels: map[string]string{},
	}
}

// SetCount sets the number of slots, under the key that a service or a job has for it.
func (w *Workload) SetCount(count int) {
	switch {
	case count == 1 || w.Global:
	case w.Job:
		w.Completions = &count
	default:
		w.Replicas = &count
	}
}

// Single reports whether it is a service with exactly one slot.
func (w *Workload) Single() bool {
	return !w.Job && !w.Global && w.Replicas == nil && len(w.Each) <= 1
}

// Mount is an entry of volumes. One with no source is anonymous.
type Mount struct {
	Source   string `yaml:"source,omitempty"`
	Target   string `yaml:"target"`
	ReadOnly bool   `yaml:"read_only,omitempty"`
	Shared   bool   `yaml:"shared,omitempty"`
	External bool   `yaml:"external,omitempty"`
	Scratch  bool   `yaml:"scratch,omitempty"`
}

// IsPath reports whether its source is a path of the node.
func (m Mount) IsPath() bool {
	return strings.HasPrefix(m.Source, "/") || strings.HasPrefix(m.Source, ".")
}

// MarshalYAML writes SOURCE:TARGET where that says it all.
func (m Mount) MarshalYAML() (any, error) {
	type long Mount
	switch {
	case m.Source == "" || m.Shared || m.External || strings.Contains(m.Source+m.Target, ":"):
		return long(m), nil
	case m.ReadOnly:
		return m.Source + ":" + m.Target + ":ro", nil
	}
	return m.Source + ":" + m.Target, nil
}

// Command is a script for a shell if it has one, and otherwise a program and its arguments.
type Command struct {
	Argv   []string
	Script string
}

// MarshalYAML writes a string or a list.
func (c Command) MarshalYAML() (any, error) {
	if c.Script != "" {
		return c.Script, nil
	}
	return append([]string{}, c.Argv...), nil
}

// Duration is a time that is written as 1m30s or 2h.
type Duration time.Duration

// Unlimited stands for no limit, where a job file needs a time.
const Unlimited = Duration(365 * 24 * time.Hour)

// MarshalYAML leaves out the units at the end that are zero.
func (d Duration) MarshalYAML() (any, error) { return d.String(), nil }

func (d Duration) String() string {
	return strings.Replace(strings.Replace(time.Duration(d).String(), "m0s", "m", 1), "h0m", "h", 1)
}

// File is written for a task, from one of three sources.
type File struct {
	Content *string `yaml:"content,omitempty"`
	From    string  `yaml:"from,omitempty"`
	Secret  string  `yaml:"secret,omitempty"`
	Mode    string  `yaml:"mode,omitempty"`
}

// Port is a port that each task holds.
type Port struct {
	Static  int      `yaml:"static,omitempty"`
	Target  int      `yaml:"target,omitempty"`
	Publish []string `yaml:"publish,omitempty"`
	Scope   string   `yaml:"scope,omitempty"`
}

// Resources are those of each task.
type Resources struct {
	CPU       float64        `yaml:"cpu,omitempty"`
	Memory    Bytes          `yaml:"memory,omitempty"`
	Processes int            `yaml:"processes,omitempty"`
	Devices   map[string]int `yaml:"devices,omitempty"`
}

// Health is a check, by one of its first three fields.
type Health struct {
	HTTP        string   `yaml:"http,omitempty"`
	TCP         string   `yaml:"tcp,omitempty"`
	Command     *Command `yaml:"command,omitempty"`
	Port        string   `yaml:"port,omitempty"`
	Interval    Duration `yaml:"interval,omitempty"`
	Timeout     Duration `yaml:"timeout,omitempty"`
	StartPeriod Duration `yaml:"start_period,omitempty"`
	Retries     int      `yaml:"retries,omitempty"`
	OnFailure   string   `yaml:"on_failure,omitempty"`
}

// Hooks are scripts that run at points in a task's life.
type Hooks struct {
	PreStart  string `yaml:"pre_start,omitempty"`
	PostStart string `yaml:"post_start,omitempty"`
	Stop      string `yaml:"stop,omitempty"`
	PostStop  string `yaml:"post_stop,omitempty"`
}

// Side is a sidecar.
type Side struct {
	Command string `yaml:"command"`
}

// Restart is a restart policy.
type Restart struct {
	Condition   string   `yaml:"condition,omitempty"`
	MaxAttempts *int     `yaml:"max_attempts,omitempty"`
	Window      Duration `yaml:"window,omitempty"`
	Delay       Duration `yaml:"delay,omitempty"`
	MaxDelay    Duration `yaml:"max_delay,omitempty"`
}

// Update is an update policy.
type Update struct {
	Order       string    `yaml:"order,omitempty"`
	Parallelism *int      `yaml:"parallelism,omitempty"`
	Deadline    Duration  `yaml:"deadline,omitempty"`
	MinHealthy  *Duration `yaml:"min_healthy,omitempty"`
	OnFailure   string    `yaml:"on_failure,omitempty"`
}

// Stop says how a task is stopped.
type Stop struct {
	Signal string   `yaml:"signal,omitempty"`
	Grace  Duration `yaml:"grace,omitempty"`
	Drain  Duration `yaml:"drain,omitempty"`
}

// Placement says where tasks may go.
type Placement struct {
	Node        string   `yaml:"node,omitempty"`
	Constraints []string `yaml:"constraints,omitempty"`
	With        []string `yaml:"with,omitempty"`
	Conflicts   []string `yaml:"conflicts,omitempty"`
	Replaces    []string `yaml:"replaces,omitempty"`
	Spread      string   `yaml:"spread,omitempty"`
}

type document struct {
	Troupe    int                  `yaml:"troupe"`
	Namespace string               `yaml:"namespace,omitempty"`
	Services  map[string]*Workload `yaml:"services,omitempty"`
	Jobs      map[string]*Workload `yaml:"jobs,omitempty"`
}

// Print returns the workloads as a job file, with a document for each namespace.
func Print(workloads ...*Workload) (string, error) {
	var documents []*document
	byNamespace := map[string]*document{}
	for _, w := range workloads {
		d := byNamespace[w.Namespace]
		if d == nil {
			d = &document{Troupe: 1, Namespace: w.Namespace, Services: map[string]*Workload{}, Jobs: map[string]*Workload{}}
			byNamespace[w.Namespace], documents = d, append(documents, d)
		}
		if w.Job {
			d.Jobs[w.Name] = w
		} else {
			d.Services[w.Name] = w
		}
	}
	var out strings.Builder
	dumper, err := yaml.NewDumper(&out, yaml.WithV3Defaults(), yaml.WithIndent(2), yaml.WithLineWidth(-1))
	if err != nil {
		return "", err
	}
	for _, d := range documents {
		var root yaml.Node
		if err := root.Encode(d); err != nil {
			return "", err
		}
		tidy(&root, 0)
		share(&root)
		if err := dumper.Dump(&root); err != nil {
			return "", err
		}
	}
	err = dumper.Close()
	return out.String(), err
}

// tidy puts short lists and maps inside a workload on one line, spares a script a second layer of quotes, and
// keeps ${var. from being read as a variable.
func tidy(n *yaml.Node, depth int) (width int) {
	const longest, insideWorkload = 60, 3
	if n.Kind == yaml.ScalarNode {
		n.Value = strings.ReplaceAll(n.Value, "${var.", "$${var.")
		if len(n.Value) > longest && strings.Contains(n.Value, "'") {
			n.Style = yaml.LiteralStyle
		}
		return len(n.Value) + longest*strings.Count(n.Value, "\n")
	}
	for _, child := range n.Content {
		width += tidy(child, depth+1) + len(", ")
	}
	if depth >= insideWorkload && width <= longest {
		n.Style = yaml.FlowStyle
	}
	return cmp.Or(width, len("{}"))
}

// share moves the value of UnitLoader to the top of the document, so that it is written only once.
func share(root *yaml.Node) {
	const name = "x-unit-loader"
	var anchor *yaml.Node
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		for i, child := range n.Content {
			if n.Kind != yaml.MappingNode || i%2 == 0 || n.Content[i-1].Value != UnitLoader || child.Style != yaml.LiteralStyle {
				visit(child)
			} else if anchor = cmp.Or(anchor, child); anchor.Value == child.Value {
				anchor.Anchor = strings.TrimPrefix(name, "x-")
				n.Content[i] = &yaml.Node{Kind: yaml.AliasNode, Value: anchor.Anchor, Alias: anchor}
			}
		}
	}
	visit(root)
	if anchor != nil {
		root.Content = slices.Insert(root.Content, 2, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, anchor)
	}
}
