package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

const (
	maxPoolSize = 5
	// shortTask is so short that a job's next tasks are queued on its nodes. With tinyTask, some wait in the driver.
	shortTask, tinyTask = 20 * time.Millisecond, 2 * time.Millisecond
	// One release crashes as it starts, and the other after some seconds.
	badRelease, lateRelease = "bad", "late"
	// The cron schedule has only these ticks, so that a cluster can come to rest.
	cron = "1-3 0 1 1 *"
)

var ticks = []time.Time{
	time.Date(2030, time.January, 1, 0, 1, 0, 0, time.UTC),
	time.Date(2030, time.January, 1, 0, 2, 0, 0, time.UTC),
	time.Date(2030, time.January, 1, 0, 3, 0, 0, time.UTC),
}

var (
	names       = []string{"a1", "a2", "a3", "b1", "b2", "b3"}
	poolNames   = []string{"licences", "addresses", "ports"}
	secretNames = []string{"password", "token"}
	zones       = []string{"east", "west"}
)

func newSpec(name string, mode messages.Mode) *messages.ServiceSpec {
	return &messages.ServiceSpec{
		Name: name, Mode: mode, Restart: &messages.RestartPolicy{}, Placement: &messages.Placement{},
		Template: &messages.TaskTemplate{Resources: &messages.Resources{}},
	}
}

func (c *cluster) drawPool(name string) *messages.PoolDeclaration {
	size, pool := 1+c.random.IntN(maxPoolSize), &messages.Pool{}
	switch name {
	case "addresses":
		pool.Kind = &messages.Pool_Values{Values: &messages.ValueList{Values: []string{"a", "b", "c", "d", "e"}[:size]}}
	case "ports":
		pool.Kind = &messages.Pool_Ports{Ports: &messages.PortRange{First: 9000, Last: 8999 + uint32(size)}}
	default:
		pool.Kind = &messages.Pool_Count{Count: uint32(size)}
	}
	return &messages.PoolDeclaration{Name: name, Pool: pool}
}

// uses reports whether to give a service a feature. Each seed enables only some features, and uses those often.
func (c *cluster) uses(feature string) bool {
	odds, drawn := c.workload.odds[feature]
	if !drawn {
		odds = oneOf(c, 0, 2, 4, 8)
		c.workload.odds[feature] = odds
	}
	return odds > 0 && c.oneIn(odds)
}

// drawService makes a random service. It first draws the properties that stay fixed while the name is in use, and then
// the rest.
func (c *cluster) drawService(name string) *messages.ServiceDeclaration {
	job, global := c.oneIn(2), c.uses("global")
	mode := map[[2]bool]messages.Mode{
		{false, false}: messages.Mode_MODE_REPLICATED, {false, true}: messages.Mode_MODE_GLOBAL,
		{true, false}: messages.Mode_MODE_JOB, {true, true}: messages.Mode_MODE_GLOBAL_JOB,
	}[[2]bool{job, global}]
	spec := newSpec(name, mode)
	spec.Itemised, spec.Gang = !global && c.uses("items"), !global && c.uses("gang")
	spec.Priority, spec.Preempt, spec.Loaded = oneOf[uint32](c, 20, 50, 50, 55,
		80), c.uses("preempt"), c.uses("loaded") && c.oneIn(2)
	c.drawTemplate(spec.Template)
	c.drawVolume(spec)
	c.drawPath(spec.Template)
	c.drawFiles(spec)
	if job {
		c.drawJob(spec)
	} else if c.uses("crashes") {
		spec.Restart.Condition = oneOf(c, messages.RestartCondition_RESTART_CONDITION_ON_FAILURE,
			messages.RestartCondition_RESTART_CONDITION_NONE, 0)
		spec.Restart.MaxAttempts = proto.Uint32(oneOf[uint32](c, 0, 2, 5))
	}
	if !job && !spec.Gang {
		c.drawUpdate(spec)
	}
	if !job && c.uses("health") {
		spec.Template.Health = c.drawHealth()
	}
	spec.Restart.MaxDelay = durationpb.New(2 * time.Second)
	if earlier := names[:slices.Index(names, name)]; len(earlier) > 0 && c.uses("after") {
		spec.After = []string{oneOf(c, earlier...)}
	}
	declared := &messages.ServiceDeclaration{Spec: spec}
	c.drawSize(declared)
	c.drawRules(spec)
	return declared
}

func (c *cluster) drawTemplate(t *messages.TaskTemplate) {
	t.Shell = "lingers=" + oneOf(c, "0s", "0s", "500ms", "6s")
	t.Stop = &messages.StopPolicy{Grace: durationpb.New(oneOf(c, time.Second, 5*time.Second))}
	t.Resources.CpuMillis, t.Resources.MemoryBytes = oneOf[int64](c, 0, 500, 1000, 1000, 2000), oneOf[int64](c, 0,
		0, gib, 3*gib)
	t.Leased = c.uses("lease")
	if t.Leased && c.oneIn(2) {
		// A task that stops at once would have ended long before it is replaced.
		t.Shell = "lingers=6s"
	}
	if c.uses("devices") {
		t.Resources.DeviceMillis = map[string]int64{"gpu": oneOf[int64](c, 300, 600, 1000, 2000)}
	}
	if c.uses("ports") {
		t.Ports = []*messages.Port{{Name: "http", Number: oneOf[uint32](c, 0, 80)}}
	}
	if c.uses("nothing") {
		// Two such tasks fit any node, so an update has no excuse to stop one first.
		t.Resources, t.Ports = &messages.Resources{}, nil
	}
	if c.uses("secrets") {
		t.SecretEnv = map[string]string{audit.SecretVariable: oneOf(c, secretNames...)}
	}
	if c.uses("claims") {
		t.Claims = []string{oneOf(c, poolNames...), oneOf(c, poolNames...)}
		t.Claims = slices.Compact(t.Claims)
	}
}

// drawPath may mount a path of the node in a template that has no volume.
func (c *cluster) drawPath(t *messages.TaskTemplate) {
	if len(t.Mounts()) > 0 || !c.uses("paths") {
		return
	}
	mount := &messages.Mount{Source: &messages.Mount_Path{Path: oneOf(c, "/srv/a", "/srv/b")}, Target: "srv"}
	if t.Container == nil {
		t.ProcessMounts = []*messages.Mount{mount}
		return
	}
	mount.Target, mount.ReadOnly = "/srv", c.oneIn(3)
	t.Container.Mounts = []*messages.Mount{mount}
}

// drawHealth makes a random health check. Tasks become ready either before or after their start period, and an update's
// deadline, have passed.
func (c *cluster) drawHealth() *messages.HealthCheck {
	argv := []string{"check", "ready=" + oneOf(c, "0s", "300ms", "2s", "5s")}
	if c.oneIn(3) {
		argv = append(argv, "sick="+oneOf(c, "1s", "8s"))
	}
	return &messages.HealthCheck{
		Probe:    &messages.HealthCheck_Command{Command: &messages.Command{Argv: argv}},
		Interval: durationpb.New(oneOf(c, 500*time.Millisecond, 2*time.Second)), Retries: oneOf[uint32](c, 1, 2, 3),
		StartPeriod: durationpb.New(oneOf(c, time.Second, 30*time.Second)), KeepUnhealthy: c.uses("keep"),
	}
}

func (c *cluster) drawUpdate(spec *messages.ServiceSpec) {
	spec.Update = &messages.UpdatePolicy{
		Order: oneOf(c, 0, 0, messages.UpdateOrder_UPDATE_ORDER_START_FIRST,
			messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST),
		OnFailure: oneOf(c, 0, 0, messages.UpdateFailure_UPDATE_FAILURE_PAUSE,
			messages.UpdateFailure_UPDATE_FAILURE_CONTINUE),
		Parallelism: proto.Uint32(oneOf[uint32](c, 1, 1, 2, 0)),
		Deadline:    durationpb.New(oneOf(c, 3*time.Second, 10*time.Second)),
		MinHealthy:  oneOf(c, nil, durationpb.New(0), durationpb.New(2*time.Second), durationpb.New(5*time.Second)),
	}
	if c.uses("publish") {
		spec.Template.Ports = []*messages.Port{
			{Name: "http", Publications: []*messages.Publication{{Number: oneOf[uint32](c, 0, 8080, 8080)}}},
		}
	}
	if spec.Template.Leased || spec.Template.HasSlotVolumes() {
		spec.Update.Order = 0
	}
}

func (c *cluster) drawJob(spec *messages.ServiceSpec) {
	takes := oneOf(c, shortTask, 500*time.Millisecond, 2*time.Second, 6*time.Second)
	if c.uses("short") {
		takes = oneOf(c, shortTask, tinyTask)
	}
	spec.Template.Shell += fmt.Sprint(" takes=", takes)
	spec.Restart.MaxAttempts = proto.Uint32(oneOf[uint32](c, 1, 2, 3))
	if c.uses("failures") {
		spec.Template.Shell += fmt.Sprintf(" fails=%d until=%d", oneOf(c, 1, 2, 3), oneOf(c, 2, 3, 9))
		if c.oneIn(6) {
			spec.Restart.FatalExitCodes = []int32{1}
		}
		if !spec.Gang && c.oneIn(3) {
			spec.MaxFailures = 2
		}
	}
	if c.uses("cron") {
		spec.Schedule, spec.Loaded = &messages.Schedule{Cron: cron, Replace: c.oneIn(2)}, false
	}
	if c.uses("timeout") {
		spec.Template.Timeout = durationpb.New(oneOf(c, takes/5, takes*9/8, 2*takes))
	}
}

func (c *cluster) drawSize(declared *messages.ServiceDeclaration) {
	spec := declared.Spec
	count := oneOf(c, 0, 1, 1, 2, 2, 3, 3, 5)
	if spec.IsJob() && !spec.Gang {
		count, spec.Concurrency = oneOf(c, 1, 3, 5, 8), oneOf[uint32](c, 0, 1, 2, 4)
		takes, _ := time.ParseDuration(fakedriver.Pairs(strings.Fields(spec.Template.Shell))["takes"])
		if takes <= shortTask && c.oneIn(2) {
			count = oneOf(c, 20, 40)
		}
	}
	switch {
	case spec.ItemsFrom != "":
	case spec.Itemised:
		declared.Items = nil
		for _, item := range c.random.Perm(max(count, 10))[:max(count, 1)] {
			declared.Items = append(declared.Items, fmt.Sprint("item-", item))
		}
	case !spec.IsGlobal():
		spec.Count = proto.Uint32(uint32(count))
	}
}

// drawRules may draw rules that contradict each other, which the server refuses.
func (c *cluster) drawRules(spec *messages.ServiceSpec) {
	rules := &messages.Placement{
		Strategy: oneOf(c, 0, 0, messages.Strategy_STRATEGY_PACK, messages.Strategy_STRATEGY_SPREAD),
	}
	others := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == spec.Name })
	some := func(feature string, choices ...string) []string {
		if c.uses(feature) {
			return []string{oneOf(c, choices...)}
		}
		return nil
	}
	patterns := []string{spec.Name, oneOf(c, others...), "a*", "?2", "b[12]"}
	rules.Conflicts, rules.Avoid, rules.Replaces = some("conflicts", patterns...), some("avoid",
		patterns...), some("replaces", others...)
	if spec.Template.Container != nil || spec.Template.HasVolumes() {
		rules.Replaces = nil
	}
	if c.oneIn(2) {
		rules.With = some("with", others...)
	}
	if zone := some("constraints", zones...); zone != nil {
		rules.Constraints = []*messages.Constraint{{Key: "labels.zone", Values: zone, Negated: c.oneIn(2)}}
	}
	if c.uses("node") && c.oneIn(3) {
		rules.Node = nodeName(c.random.IntN(3))
	}
	if c.uses("spread") {
		rules.Spread = "labels.zone"
	}
	spec.Placement = rules
}

// revise changes one thing about a service, as a user does who edits its file.
func (c *cluster) revise(declared *messages.ServiceDeclaration) {
	switch spec := declared.Spec; c.random.IntN(8) {
	case 0, 1:
		c.drawSize(declared)
	case 2:
		c.drawRules(spec)
	case 3:
		spec.Template.Resources.CpuMillis = oneOf[int64](c, 500, 1000, 2000)
	case 4, 5, 6:
		spec.Template.Env = map[string]string{"RELEASE": oneOf(c, "1", "2", "3", badRelease, lateRelease)}
	case 7:
		spec.Loaded = false
	}
}
