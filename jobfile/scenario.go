package jobfile

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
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
	lines := map[string]int{}
	nodes, err := readLines(path, stdin, nodeExample, func(f tree.Field) (*plumbing.Hello, error) {
		node := &plumbing.Hello{}
		if err := keys.ReadSimulatedNode(f, node); err != nil {
			return nil, err
		}
		if err := validate.Hello(node); err != nil {
			return nil, f.Errorf("%v", err)
		}
		if first, twice := lines[node.Name]; twice {
			return nil, f.Errorf("the node %s is already on line %d: rename or remove one of them", node.Name, first)
		}
		lines[node.Name] = f.At.Line
		return node, nil
	})
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("%s: has no nodes: write one on each line, such as %s", source.Name(path), nodeExample)
	}
	return nodes, err
}

// ReadTasks reads the tasks to simulate, from JSON Lines.
func ReadTasks(path string, stdin io.Reader) ([]SimulatedTask, error) {
	return readLines(path, stdin, taskExample, readTask)
}

func readTask(f tree.Field) (SimulatedTask, error) {
	spec := keys.NewService("", "_", true).Spec
	spec.Template.Shell = "true"
	task := SimulatedTask{At: f.At.String(), Spec: spec}
	if err := keys.ReadSimulatedTask(f, &task.Name, spec); err != nil {
		return task, err
	}
	if len(spec.Placement.GetReplaces()) > 0 {
		return task, f.Errorf("placement.replaces: nothing moves in a simulation: remove it")
	}
	if validate.Name(task.Name) == nil {
		spec.Name = task.Name
	}
	err := validate.ApplyRequest(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}})
	if invalid, ok := errors.AsType[*validate.Error](err); ok {
		err = tree.Field{At: f.At, Path: invalid.Key}.Errorf("%s", invalid.Problem)
	}
	return task, err
}

// readLines reads the object of each line that is not blank. Each must have a name.
func readLines[T any](path string, stdin io.Reader, example string, read func(tree.Field) (T, error)) ([]T, error) {
	text, err := source.ReadText(path, stdin, maxScenarioBytes)
	if err != nil {
		return nil, err
	}
	var values []T
	for at, line := range source.Lines(source.Name(path), text) {
		object, err := tree.ParseJSONLine(at, line, example)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(object.Entries, func(e tree.Entry) bool { return strings.EqualFold(e.Key, "name") }) {
			return nil, at.Errorf("needs a name, as in %s", example)
		}
		value, err := read(object)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}
