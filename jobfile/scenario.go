package jobfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const (
	maxScenarioBytes = 256 << 20
	nodeExample      = `{"name": "n1", "resources": {"cpu": 8, "memory": "32GiB"}}`
	taskExample      = `{"name": "t1", "resources": {"cpu": 1, "memory": "1GiB"}}`
)

// SimulatedTask is a line of the tasks to simulate.
type SimulatedTask struct {
	// Name is any text, and At is "FILE:LINE".
	Name, At string
	// Spec is a valid job, which has the task's name if that can be a job's, and otherwise "_".
	Spec *messages.ServiceSpec
}

// ReadNodes reads the nodes to simulate, from JSON Lines.
func ReadNodes(path string, stdin io.Reader) ([]*plumbing.Hello, error) {
	var nodes []*plumbing.Hello
	declared := map[string]int{}
	err := readLines(path, stdin, nodeExample, func(f field) error {
		node := &plumbing.Hello{}
		layout := schema{example: nodeExample, refused: belongsUnderResources, keys: keys{
			"name":      into(&node.Name, field.name),
			"resources": into(&node.Resources, readResources),
			"labels":    into(&node.Labels, field.textMap),
		}}
		if err := layout.read(f); err != nil {
			return err
		}
		if err := validate.Hello(node); err != nil {
			return f.errorf("%v", err)
		}
		if first, twice := declared[node.Name]; twice {
			return f.errorf("the node %s is already on line %d: rename or remove one of them", node.Name, first)
		}
		nodes, declared[node.Name] = append(nodes, node), f.at.line
		return nil
	})
	if err == nil && len(nodes) == 0 {
		err = position{file: displayName(path)}.errorf("has no nodes: write one on each line, such as %s", nodeExample)
	}
	return nodes, err
}

var belongsUnderResources = reasons(map[string][]string{"belongs under resources": {"cpu", "memory", "devices"}})

// ReadTasks reads the tasks to simulate, from JSON Lines.
func ReadTasks(path string, stdin io.Reader) (tasks []SimulatedTask, err error) {
	err = readLines(path, stdin, taskExample, func(f field) error {
		task, err := readTask(f)
		tasks = append(tasks, task)
		return err
	})
	return tasks, err
}

func readTask(f field) (SimulatedTask, error) {
	spec := &messages.ServiceSpec{Name: "_", Mode: messages.Mode_MODE_JOB, Template: &messages.TaskTemplate{Shell: "true"}}
	task := SimulatedTask{At: f.at.String(), Spec: spec}
	layout := schema{example: taskExample, refused: belongsUnderResources, keys: keys{
		"name": into(&task.Name, func(f field) (string, error) { return f.scalar("text") }),
		"resources": func(f field) (err error) {
			if rest, none := withoutZeroCPU(f); none {
				// A job with a concurrency is not given one CPU in place of none.
				f, spec.Concurrency = rest, math.MaxInt32
			}
			spec.Template.Resources, err = readResources(f)
			return err
		},
		"placement": into(&spec.Placement, readPlacement),
	}}
	if err := layout.read(f); err != nil {
		return task, err
	}
	if len(spec.Placement.GetReplaces()) > 0 {
		return task, f.errorf("placement.replaces: nothing moves in a simulation: remove it")
	}
	if validate.Name(task.Name) == nil {
		spec.Name = task.Name
	}
	err := validate.ApplyRequest((&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}}))
	if invalid, ok := errors.AsType[*validate.Error](err); ok {
		err = field{at: f.at, key: invalid.Key}.errorf("%s", invalid.Problem)
	}
	return task, err
}

// withoutZeroCPU leaves out a cpu of 0, which traces have and job files refuse.
func withoutZeroCPU(resources field) (rest field, found bool) {
	kept := *resources.node
	kept.entries = slices.DeleteFunc(slices.Clone(kept.entries), func(e entry) bool {
		if e.key != "cpu" {
			return false
		}
		amount, _ := measure(e.value.text, cpuUnits, false)
		found = amount != nil && amount.Sign() == 0
		return found
	})
	resources.node = &kept
	return resources, found
}

// readLines passes on the object of each line that is not blank. Each must have a name.
func readLines(path string, stdin io.Reader, example string, read func(field) error) error {
	text, err := readText(path, stdin, maxScenarioBytes)
	if err != nil {
		return err
	}
	at := position{file: displayName(path)}
	for line := range strings.Lines(text) {
		// Files that were joined with cat may each have brought a byte-order mark.
		line = strings.TrimSpace(strings.TrimPrefix(line, byteOrderMark))
		at.line++
		if line == "" {
			continue
		}
		object, err := parseLine(at, line, example)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(object.entries, func(e entry) bool { return strings.EqualFold(e.key, "name") }) {
			return at.errorf("needs a name, as in %s", example)
		}
		if err := read(field{node: object, at: at}); err != nil {
			return err
		}
	}
	return nil
}

func parseLine(at position, line, example string) (*node, error) {
	if line[0] == '[' {
		return nil, at.errorf("begins an array, but the file must have one object on each line: convert it with jq -c '.[]'")
	}
	if line[0] != '{' || !json.Valid([]byte(line)) {
		problem := cmp.Or(json.Unmarshal([]byte(line), new(json.RawMessage)), errors.New("is no object"))
		return nil, at.errorf("%v: each line must be one whole JSON object, such as %s", problem, example)
	}
	parser := &jsonParser{decoder: json.NewDecoder(strings.NewReader(line)), text: line, at: at}
	parser.decoder.UseNumber()
	raw, err := parser.value(1)
	if err != nil {
		return nil, at.errorf("%w", err)
	}
	return newResolver(at.file, nil).resolve(raw)
}
