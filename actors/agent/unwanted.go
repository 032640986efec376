package agent

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// unwantedTasks tracks the tasks that may still run although no server wants them, as after their node was given up
// on. What they hold has been given out again, so a new task that needs the same must wait. Others start at once.
type unwantedTasks struct {
	count int
	// usage is worked out only while there are some, and is nil when it is out of date.
	usage *usage
	// reported is set if the present link has been told that there are some.
	reported bool
}

func (r *record) unwanted() bool { return r.unassigned && r.mayRun() }

func (t *tasks) setUnassigned(r *record, unassigned bool) {
	if r.unassigned != unassigned && r.mayRun() {
		if unassigned {
			t.unwanted.count++
		} else {
			t.unwanted.count--
		}
		t.usageChanged()
	}
	r.unassigned = unassigned
}

// usageChanged has the tasks that wait looked at again, once for all the messages that are in the mailbox.
func (t *tasks) usageChanged() {
	t.unwanted.usage = nil
	t.recheck = true
}

// reportUnwanted lets a server that was restored wait for tasks that its backup does not know.
func (t *tasks) reportUnwanted(c *kit.Context) {
	if stopping := t.unwanted.count > 0; stopping != t.unwanted.reported {
		t.unwanted.reported = stopping
		report := &plumbing.UnwantedTasks{Stopping: stopping}
		c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_UnwantedTasks{UnwantedTasks: report}})
	}
}

// unwantedInTheWay says which unwanted task must end before a task can start, or returns nothing.
func (t *tasks) unwantedInTheWay(r *record) string {
	u := &t.unwanted
	if u.count == 0 {
		return ""
	}
	if u.usage == nil {
		u.usage = &usage{claims: map[claim]*record{}, services: map[uint64]*record{}, totals: map[string]total{}}
		for _, other := range t.records.Scan {
			if other.mayRun() {
				u.usage.add(other)
			}
		}
	}
	holder, why := u.usage.collision(r, t.Resources)
	if holder == nil {
		return ""
	}
	name := fmt.Sprint("task ", holder.task.Id)
	if holder.revision != nil {
		name += " of " + holder.revision.Spec.Name
	}
	return fmt.Sprintf("waits for %s, which %s, to stop: it is no longer assigned to this node", name, why)
}

// usage is what the tasks that may be running hold.
type usage struct {
	// totals is by resource. The other fields cover only unwanted tasks, and name one that holds each thing.
	totals   map[string]total
	claims   map[claim]*record
	services map[uint64]*record
	paths    []writtenPath
	// unknown was found by the driver without a journal, and may hold anything.
	unknown *record
}

// total is how much of a resource all tasks hold, and one unwanted task among them, if there is any.
type total struct {
	amount   int64
	unwanted *record
}

// claim is something that two tasks cannot have together.
type claim struct{ kind, scope, name string }

type writtenPath struct {
	path   string
	writer *record
}

// demand is how much a task needs of a resource, which is named as a reason would name it.
type demand struct {
	resource         string
	amount, capacity int64
}

func demandsOf(task *messages.Task, node *messages.Resources) (demands []demand) {
	for _, device := range task.Devices {
		name := fmt.Sprint(device.Kind, " ", device.Index)
		demands = append(demands, demand{name, device.Millis, messages.WholeDevice})
	}
	return append(demands,
		demand{"CPU that it needs", task.CpuMillis, node.GetCpuMillis()},
		demand{"memory that it needs", task.MemoryBytes, node.GetMemoryBytes()})
}

func claimsOf(r *record) []claim {
	spec, task := r.revision.Spec, r.task
	service := spec.Namespace + "/" + spec.Name
	claims := []claim{{"slot", service, fmt.Sprint(task.Slot)}}
	if task.Item != "" {
		claims = []claim{{"item", service, task.Item}}
	}
	for _, port := range task.Ports {
		claims = append(claims, claim{"port", "", fmt.Sprint(port.Number)})
	}
	for _, grant := range task.Grants {
		claims = append(claims, claim{"grant", grant.Pool + "/" + grant.Voter, grant.Value})
	}
	return claims
}

// writablePaths lists the directories that a task mounts for writing. A volume stands as a path that no directory has.
func writablePaths(r *record) (paths []string) {
	for _, mount := range r.template().Mounts() {
		switch volume := mount.VolumeIn(r.task.Volumes); {
		case mount.ReadOnly:
		case volume != nil:
			paths = append(paths, "volume "+volume.EngineName)
		case mount.GetPath() != "":
			paths = append(paths, path.Clean(mount.GetPath()))
		}
	}
	for _, volume := range r.task.Volumes {
		if volume.ImagePath != "" {
			paths = append(paths, "volume "+volume.EngineName)
		}
	}
	return paths
}

func within(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

func (u *usage) add(r *record) {
	for _, held := range demandsOf(r.task, nil) {
		sum := u.totals[held.resource]
		sum.amount += held.amount
		if held.amount > 0 && r.unwanted() {
			sum.unwanted = cmp.Or(sum.unwanted, r)
		}
		u.totals[held.resource] = sum
	}
	if !r.unwanted() {
		return
	}
	if r.revision == nil {
		u.unknown = r
		return
	}
	u.services[r.task.Service] = r
	for _, held := range claimsOf(r) {
		u.claims[held] = r
	}
	for _, held := range writablePaths(r) {
		u.paths = append(u.paths, writtenPath{held, r})
	}
}

// collision returns an unwanted task that keeps a task from starting and says why, or returns nil.
func (u *usage) collision(r *record, node *messages.Resources) (holder *record, why string) {
	if u.unknown != nil {
		return u.unknown, "may hold what it needs"
	}
	for _, wanted := range claimsOf(r) {
		if holder := u.claims[wanted]; holder != nil {
			return holder, "has the same " + wanted.kind
		}
	}
	for _, wanted := range writablePaths(r) {
		for _, held := range u.paths {
			if within(held.path, wanted) || within(wanted, held.path) {
				return held.writer, "writes to " + held.path
			}
		}
	}
	for _, wanted := range demandsOf(r.task, node) {
		held := u.totals[wanted.resource]
		if held.unwanted != nil && wanted.amount > 0 && held.amount+wanted.amount > wanted.capacity {
			return held.unwanted, "holds " + wanted.resource
		}
	}
	for _, other := range u.services {
		// The lowest ID is chosen so that the answer does not depend on the order of the map.
		if r.revision.Spec.Conflicts(other.revision.Spec) && (holder == nil || other.task.Id < holder.task.Id) {
			holder = other
		}
	}
	return holder, "it conflicts with"
}
