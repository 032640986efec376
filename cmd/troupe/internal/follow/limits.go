package follow

import (
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// limitWarnings holds the IDs of the services whose limits the user has been warned of.
type limitWarnings map[uint64]bool

// warn says, once for each service, that its limits are not enforced.
func (warned limitWarnings) warn(to *console.Stream, statuses []*messages.ServiceStatus) {
	for _, status := range statuses {
		if warned[status.Id] {
			continue
		}
		for _, problem := range status.LimitProblems {
			warned[status.Id] = true
			to.Line(console.Yellow.Text("warning: "), console.Plain.Textf("%s: %s", name(status), problem))
		}
	}
}
