package keys

import (
	"errors"
	"math"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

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
