package nodes

import (
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
)

// setDrivers drops the link if it cannot store them, since the next link begins by saying them again.
func (n *nodes) setDrivers(c *kit.Context, s *session, drivers *plumbing.Drivers) {
	if err := validate.Drivers(drivers); err != nil {
		n.drop(c, s, err.Error())
		return
	}
	set := &plumbing.SetDrivers{Node: s.node, Drivers: drivers.GetDrivers()}
	n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_SetDrivers{SetDrivers: set}}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			n.drop(c, s, outcome.Failure.Message)
		}
	})
}
