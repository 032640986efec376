package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/actordriver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/actors/agent/internal/router"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const probeInterval, probeTimeout = 2 * time.Second, 10 * time.Second

// CombineDrivers returns one driver for several, which are by the names that [messages.TaskTemplate.Driver] returns.
func CombineDrivers(drivers map[string]driver.Driver) driver.Driver { return router.New(drivers) }

// ActorDriver runs the tasks that are actors.
type ActorDriver interface {
	driver.Driver
	// Close stops every actor as its spec says, and waits for them. When ctx ends, so does their grace.
	Close(ctx context.Context) error
}

// ActorDriverConfig describes an [ActorDriver].
type ActorDriverConfig = actordriver.Config

// NewActorDriver returns that of a node.
func NewActorDriver(config ActorDriverConfig) (ActorDriver, error) { return actordriver.New(config) }

// DriverStates describes drivers as they are before they have been probed.
func DriverStates(drivers map[string]driver.Driver) (states []*messages.DriverState) {
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		state := stateOf(name, drivers[name])
		// Processes need nothing that may be missing at first, so their tasks do not wait for a probe.
		if isProber(drivers[name]) && name != messages.ProcessDriver {
			state.Problem = plumbing.NotProbedYet
		}
		states = append(states, state)
	}
	return states
}

// MarkStaged notes which of the drivers can have tasks with inputs and outputs. The stager may be nil.
func MarkStaged(states []*messages.DriverState, stager driver.Stager) {
	for _, state := range states {
		state.Files = stager != nil && stager.Serves(state.Name)
	}
}

func stateOf(name string, d driver.Driver) *messages.DriverState {
	refuser, mayRefuse := d.(builtin.VolumeRefuser)
	state := &messages.DriverState{Name: name, ItemFormats: true, Queues: true}
	state.ProcessVolumes = name == messages.ProcessDriver && (!mayRefuse || !refuser.RefusesVolumes())
	if attacher, ok := d.(interface{ Attaches() bool }); ok {
		state.Attachments = attacher.Attaches()
	}
	if host, ok := d.(builtin.ActorHost); ok {
		state.Actors = host.Describe()
	}
	if reporter, ok := d.(driver.CaveatReporter); ok {
		state.Caveat = units.Truncate(reporter.Caveat(), validate.MaxDriverProblem)
	}
	return state
}

func isProber(d driver.Driver) bool {
	_, ok := d.(driver.Prober)
	return ok
}

// NeedsDriverMonitor reports whether any of the drivers is one to probe.
func NeedsDriverMonitor(drivers map[string]driver.Driver) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(drivers)), isProber)
}

// NewDriverMonitor returns the actor that probes drivers, and tells the link which of them work. It is given
// their states from before any probe.
func NewDriverMonitor(drivers map[string]driver.Driver, states []*messages.DriverState, link *actor.PID) kit.Actor {
	return &driverMonitor{drivers: drivers, link: link, states: slices.Clone(states)}
}

type driverMonitor struct {
	drivers map[string]driver.Driver
	link    *actor.PID
	states  []*messages.DriverState
}

func (m *driverMonitor) Start(c *kit.Context) {
	for i, state := range m.states {
		if isProber(m.drivers[state.Name]) {
			m.probe(c, i)
		}
	}
}

func (*driverMonitor) Receive(*kit.Context, proto.Message) {}

// probe sends what it finds even if nothing has changed, since the link may have restarted.
func (m *driverMonitor) probe(c *kit.Context, i int) {
	was := m.states[i]
	d := m.drivers[was.Name]
	probe := func(ctx context.Context) (*messages.DriverState, error) { return probeDriver(ctx, was.Name, d) }
	kit.Go(c, "probe", probeTimeout, probe, func(now *messages.DriverState, err error) {
		if now == nil {
			// It timed out, so what the driver can do stays as it was.
			now = proto.CloneOf(was)
			now.ExternalVolumes = nil
		}
		now.Files = was.Files
		if err != nil {
			now.Problem = units.Truncate(err.Error(), validate.MaxDriverProblem)
		}
		switch {
		case now.Problem == "" && was.Problem != "":
			c.Log().Info("a driver is ready", "driver", now.Name)
		case now.Problem != "" && was.Problem == "":
			c.Log().Warn("a driver takes no tasks for now", "driver", now.Name, "reason", now.Problem)
		}
		m.states[i] = now
		c.Send(m.link, &plumbing.Drivers{Drivers: slices.Clone(m.states)})
		c.After(probeInterval, func() { m.probe(c, i) })
	})
}

// probeDriver returns a driver's state with its external volumes, and beside that any reason why it does not work.
func probeDriver(ctx context.Context, name string, d driver.Driver) (*messages.DriverState, error) {
	var volumes []string
	err := d.(driver.Prober).Probe(ctx)
	if lister, able := d.(builtin.VolumeLister); able && err == nil {
		volumes, err = lister.ExternalVolumes(ctx)
	}
	// No job file can ask for one whose name is not valid.
	volumes = slices.DeleteFunc(volumes, func(name string) bool { return validate.Name(name) != nil })
	slices.Sort(volumes)
	state := stateOf(name, d)
	state.ExternalVolumes = volumes[:min(len(volumes), validate.MaxExternalVolumes)]
	return state, err
}
