package plumbing

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// ShuttingDown is the problem of every driver of an agent that has been interrupted, and starts no more tasks.
const ShuttingDown = "its agent is shutting down"

// EffectiveLabels returns the agent's labels as an admin has changed them.
func (n *Node) EffectiveLabels() map[string]string {
	labels := make(map[string]string, len(n.GetLabels())+len(n.GetSetLabels()))
	maps.Copy(labels, n.GetLabels())
	maps.Copy(labels, n.GetSetLabels())
	for _, name := range n.GetUnsetLabels() {
		delete(labels, name)
	}
	return labels
}

// AdminTokenID returns the ID of the token that the server with a key makes for its own admin.
func AdminTokenID(serverKey string) string { return fmt.Sprintf("admin-%.12s", serverKey) }

// Driver returns what the node says of a driver, or nil.
func (n *Node) Driver(name string) *messages.DriverState {
	for _, state := range n.GetDrivers() {
		if state.Name == name {
			return state
		}
	}
	return nil
}

// ActorHost returns what the node says of its actors, or nil.
func (n *Node) ActorHost() *messages.ActorHost { return n.Driver(messages.ActorDriver).GetActors() }

// RunsShards reports whether the node has a kind of actor that can run on demand.
func (n *Node) RunsShards() bool {
	return slices.ContainsFunc(n.ActorHost().GetKinds(), (*messages.ActorKind).GetOnDemand)
}

// NotProbedYet is the problem of a driver until its agent has first found out whether it works.
const NotProbedYet = "its agent has yet to try it"

// NoEngine begins the docker driver's problem on a node where none of the engine's sockets exists.
const NoEngine = "no engine answers at "

// HasWorkingDriver reports whether the node's driver of this name works now. A node that lists none runs processes.
func (n *Node) HasWorkingDriver(driver string) bool {
	if state := n.Driver(driver); state != nil {
		return state.Problem == ""
	}
	return len(n.GetDrivers()) == 0 && driver == messages.ProcessDriver
}

// DriverProblem says why a node does not run a driver's tasks.
func (n *Node) DriverProblem(driver string) string {
	if state := n.Driver(driver); state != nil {
		return state.Problem
	}
	return "its agent was started without it"
}

// HasProcessVolumes reports whether the node's agent gives processes their volumes.
func (n *Node) HasProcessVolumes() bool {
	return slices.ContainsFunc(n.GetDrivers(), (*messages.DriverState).GetProcessVolumes)
}

// HasExternalVolume reports whether a driver of the node offers a volume that Troupe did not make.
func (n *Node) HasExternalVolume(driver, volume string) bool {
	return slices.ContainsFunc(n.GetDrivers(), func(state *messages.DriverState) bool {
		return state.Name == driver && slices.Contains(state.ExternalVolumes, volume)
	})
}

// MeetsPlacement reports whether a node has the name and meets the constraints that the placement asks for.
func MeetsPlacement(p *messages.Placement, node *Provider) bool {
	fails := func(c *messages.Constraint) bool { return !MeetsConstraint(c, node) }
	return (p.GetNode() == "" || p.Node == node.GetName()) && !slices.ContainsFunc(p.GetConstraints(), fails)
}

// MeetsConstraint reports whether a node meets the constraint.
func MeetsConstraint(c *messages.Constraint, node *Provider) bool {
	value, has := node.Attribute(c.Key)
	return (has && slices.Contains(c.Values, value)) != c.Negated
}

// Attribute returns what a node has for the key of a constraint.
func (p *Provider) Attribute(key string) (value string, has bool) {
	label, ok := strings.CutPrefix(key, syntax.LabelPrefix)
	if !ok {
		return p.GetName(), key == syntax.NodeNameKey
	}
	node := p.GetNode()
	if slices.Contains(node.GetUnsetLabels(), label) {
		return "", false
	}
	value, has = node.GetSetLabels()[label]
	if !has {
		value, has = node.GetLabels()[label]
	}
	return value, has
}

// A driver's caveat is stored and sent as a sentence, which is all that agents and keepers of earlier releases and
// the drivers of other programs give. One about limits begins with one of these. After SomeLimitsNotEnforced it
// names the limits, as Troupe, the kernel or a container engine calls them.
const (
	NoLimitsEnforced      = "no limits are enforced"
	SomeLimitsNotEnforced = "some limits are not enforced"
)

// UnenforcedLimits says which kinds of limit a driver does not enforce.
type UnenforcedLimits struct{ CPU, Memory, Processes bool }

// UnenforcedLimitsOf reads a driver's caveat. One that names no limit is taken to be about all of them.
func UnenforcedLimitsOf(caveat string) UnenforcedLimits {
	var named UnenforcedLimits
	if detail, partial := strings.CutPrefix(strings.ToLower(caveat), "some limits"); partial {
		named.CPU = strings.Contains(detail, "cpu")
		named.Memory = strings.Contains(detail, "memory") || strings.Contains(detail, "swap")
		named.Processes = strings.Contains(detail, "pids") || strings.Contains(detail, "processes")
	}
	if caveat != "" && named == (UnenforcedLimits{}) {
		return UnenforcedLimits{CPU: true, Memory: true, Processes: true}
	}
	return named
}

// Affects reports whether any of the limits that are set would not be enforced.
func (u UnenforcedLimits) Affects(limits messages.Limits) bool {
	return u.CPU && limits.CPUMillis > 0 || u.Memory && limits.MemoryBytes > 0 || u.Processes && limits.Processes > 0
}
