package keys

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

var resources = record("{cpu: 0.5, memory: 256MiB}", func(r *messages.Resources) []descriptor {
	return append(refused("belongs under devices: write devices: {gpu: 1}", "gpu", "gpus"),
		key("cpu", &r.CpuMillis, amount("a number of CPUs", units.ParseCPU, writeThousandths),
			"CPUs for each task, from 0.001 to 1,000,000. A job with neither this nor `concurrency` asks for 1."),
		key("memory", &r.MemoryBytes, amount("a size such as 256MiB", units.ParseBytes, writeBytes),
			"Memory for each task, such as `256MiB`, up to 1 PiB. Every unit is a power of 1,024."),
		key("processes", &r.Processes, count(1, noLimit), "The most processes and threads of each task."),
		key("devices", &r.DeviceMillis,
			mapOf("{gpu: 1}", amount("a number of devices", units.ParseDevices, writeThousandths)),
			"Devices for each task, by kind: `{gpu: 2}`, up to 1,024, or `{gpu: 0.25}` for a share of one."),
	)
})

// amount is a number that may have a unit.
func amount(expected string, parse func(string) (int64, error), write func(int64, form) any) kind[int64] {
	read := func(f tree.Field) (int64, error) { return parsed(f, expected, parse) }
	return kind[int64]{read: read, write: write, schema: defined("amount")}
}

func writeThousandths(millis int64, _ form) any { return float64(millis) / 1000 }

// writeBytes never rounds, or two sizes that differ could look the same.
func writeBytes(size int64, _ form) any {
	suffixes := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB"}
	for size%1024 == 0 && len(suffixes) > 1 {
		size /= 1024
		suffixes = suffixes[1:]
	}
	return literal(fmt.Sprint(size, suffixes[0]))
}

var placement = record("{conflicts: [db], spread: labels.zone}", func(p *messages.Placement) []descriptor {
	patterns := listOf(word("a name, or a pattern such as db*", defined("word")))
	return []descriptor{
		key("node", &p.Node, nonEmpty("the name of a node"), "The name of the only node that will do."),
		key("constraints", &p.Constraints, listOf(constraint),
			"Tests that a node must all pass: `KEY == VALUE`, `KEY != VALUE`, `KEY in (A, B)` or `KEY not in (A, B)`."),
		key("with", &p.With, listOf(identifier), "A task runs only beside a task of each of these."),
		key("conflicts", &p.Conflicts, patterns,
			"Patterns, such as `db*`. A task never runs beside a task of a service that matches, whichever of the "+
				"two says so. The service's own name means one task on each node."),
		key("avoid", &p.Avoid, patterns, "Like `conflicts`, as a preference."),
		key("replaces", &p.Replaces, listOf(identifier),
			"Services whose tasks move away from a task of this one, if they have somewhere to go."),
		key("spread", &p.Spread, nonEmpty("a key such as labels.zone"),
			"A `KEY`, such as `labels.zone`, over whose values the tasks are spread evenly."),
		key("strategy", &p.Strategy, strategy,
			"Whether to prefer emptier nodes, or those where it [strands the least](packing.md). "+
				"Default: `spread` for services, `pack` for jobs."),
	}
})

var strategy = choice(map[string]messages.Strategy{
	"spread": messages.Strategy_STRATEGY_SPREAD,
	"pack":   messages.Strategy_STRATEGY_PACK,
})

var constraint = kind[*messages.Constraint]{
	read: func(f tree.Field) (*messages.Constraint, error) {
		c, err := parsed(f, `a constraint such as "labels.zone == a"`, validate.ParseConstraint)
		if err != nil && strings.Count(f.Text, "(") > strings.Count(f.Text, ")") {
			// YAML has most likely cut it at its first comma.
			err = f.Errorf("%s has no closing bracket: inside [...] or {...}, put quotes around the whole constraint",
				units.Quote(f.Text))
		}
		return c, err
	},
	write:  func(c *messages.Constraint, _ form) any { return c.Text() },
	schema: types("string").self,
}

// The lines of the files that `troupe simulate` reads share resources and placement with a job file.

var underResources = refused("belongs under resources", "cpu", "memory", "devices")

// ReadSimulatedNode reads a line of the nodes to simulate.
func ReadSimulatedNode(f tree.Field, node *plumbing.Hello) error {
	return readKeys(f, "", []descriptor{
		key("name", &node.Name, identifier, ""),
		key("resources", &node.Resources, resources, ""),
		key("labels", &node.Labels, textMap, ""),
	}, underResources...)
}

// ReadSimulatedTask reads a line of the tasks to simulate into a job's spec. Its name is any text.
func ReadSimulatedTask(f tree.Field, name *string, spec *messages.ServiceSpec) error {
	// Traces have tasks with a cpu of 0, which a job file refuses.
	anyCPU := resources
	anyCPU.read = func(f tree.Field) (*messages.Resources, error) {
		rest := f.Without(isZeroCPU)
		if len(rest.Entries) < len(f.Entries) {
			// A job with a concurrency is not given one CPU in place of none.
			spec.Concurrency = math.MaxInt32
		}
		return resources.read(rest)
	}
	text := scalar(nil, func(f tree.Field) (string, error) { return f.Scalar("text") })
	return readKeys(f, "", []descriptor{
		key("name", name, text, ""),
		key("resources", &spec.Template.Resources, anyCPU, ""),
		key("placement", &spec.Placement, placement, ""),
	}, underResources...)
}

func isZeroCPU(e tree.Entry) bool {
	_, err := units.ParseCPU(e.Value.Text)
	return e.Key == "cpu" && errors.Is(err, units.ErrNoCPU)
}
