package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// setDrivers decides only where new tasks go. What becomes of those on the node is for the driver to report.
func (w *Writer) setDrivers(request *plumbing.SetDrivers) *messages.Failure {
	old := w.live.Provider(request.GetNode())
	if old.GetNode() == nil {
		return messages.Failf(notFound, "there is no node %d", request.GetNode())
	}
	next := proto.CloneOf(old)
	next.GetNode().Drivers = request.Drivers
	if proto.Equal(old, next) {
		return nil
	}
	w.providers.put(next)
	for _, state := range request.Drivers {
		switch ran := old.GetNode().Runs(state.Name); {
		case ran && state.Problem != "":
			w.event("node.driver", "", old.Name, "it takes no tasks for %s: %s", state.Name, state.Problem)
		case !ran && state.Problem == "":
			w.event("node.driver", "", old.Name, "it takes tasks for %s", state.Name)
		}
	}
	return nil
}
