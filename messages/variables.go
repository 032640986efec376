package messages

import (
	"slices"

	"github.com/troupe/troupe/internal/syntax"
)

// WholeDevice is one device, in the thousandths that are asked for and granted.
const WholeDevice = 1000

// Variable returns the name of the environment variable in which a task finds the grant.
func (g *Grant) Variable() string {
	if g.GetVoter() != "" {
		return syntax.Variable("TROUPE_GRANT_", g.Voter)
	}
	return syntax.Variable("TROUPE_CLAIM_", g.GetPool())
}

// Variable returns the name of the environment variable in which a task finds the port.
func (p *Port) Variable() string { return syntax.Variable("TROUPE_PORT_", p.GetName()) }

// Variable returns the name of the environment variable that lists a task's devices of this kind.
func (d *DeviceGrant) Variable() string { return syntax.Variable("TROUPE_DEVICES_", d.GetKind()) }

// SharedPort returns a static port that both templates ask for, or zero.
func (t *TaskTemplate) SharedPort(other *TaskTemplate) uint32 {
	for _, port := range t.GetPorts() {
		if port.GetNumber() != 0 && slices.ContainsFunc(other.GetPorts(), func(p *Port) bool {
			return p.GetNumber() == port.Number
		}) {
			return port.Number
		}
	}
	return 0
}
