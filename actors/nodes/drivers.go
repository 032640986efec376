package nodes

import (
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// setDrivers drops the link if it cannot store them, since the next link begins by saying them again.
func (n *nodes) setDrivers(c *kit.Context, s *session, drivers *messages.Drivers) {
	if err := drivers.Validate(); err != nil {
		n.drop(c, s, err.Error())
		return
	}
	set := &messages.SetDrivers{Node: s.node, Drivers: drivers.GetDrivers()}
	n.registry.Submit(c, &messages.Operation{Kind: &messages.Operation_SetDrivers{SetDrivers: set}}, func(outcome *messages.Outcome) {
		if outcome.Failure != nil {
			n.drop(c, s, outcome.Failure.Message)
		}
	})
}
