package agent

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A stray is a task that may still run although no server wants it, as after its node was given up on. What it
// holds has been given out again, so a new task that needs the same must wait for it to end. Others start at once.

// claim is something that two tasks cannot have together.
type claim struct{ kind, scope, name string }

type device struct {
	kind  string
	index uint32
}

type pathUse struct {
	path     string
	readOnly bool
}

// usage is what the tasks that may be running hold. It is worked out only while there are strays.
type usage struct {
	// These are the strays' alone. Each names one that has it.
	claims   map[claim]*record
	services map[uint64]*record
	paths    []strayPath
	// unknown was found by the driver without a journal, and may hold anything.
	unknown *record

	cpu, memory total
	devices     map[device]*total
}

type strayPath struct {
	pathUse
	stray *record
}

// total is how much of a resource is held by all tasks, and one stray among them.
type total struct {
	amount int64
	stray  *record
}

func (t *total) add(r *record, amount int64) {
	t.amount += amount
	if amount > 0 && t.stray == nil && r.stray() {
		t.stray = r
	}
}

// lacks reports whether so much more would exceed the limit, while a stray holds some.
func (t *total) lacks(more, limit int64) bool {
	return t != nil && t.stray != nil && more > 0 && t.amount+more > limit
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

// pathsOf lists the directories that a task mounts. A volume stands as a path that no directory has.
func pathsOf(r *record) (uses []pathUse) {
	for _, mount := range r.revision.Spec.Template.Mounts() {
		if volume := mount.VolumeIn(r.task.Volumes); volume != nil {
			uses = append(uses, pathUse{"volume " + volume.EngineName, mount.ReadOnly})
		} else if mount.GetPath() != "" {
			uses = append(uses, pathUse{path.Clean(mount.GetPath()), mount.ReadOnly})
		}
	}
	for _, volume := range r.task.Volumes {
		if volume.ImagePath != "" {
			uses = append(uses, pathUse{path: "volume " + volume.EngineName})
		}
	}
	return uses
}

// clashes reports whether two tasks would both write to one directory.
func (p pathUse) clashes(other pathUse) bool {
	within := func(inner, outer string) bool {
		return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
	}
	return !p.readOnly && !other.readOnly && (within(p.path, other.path) || within(other.path, p.path))
}

func (u *usage) add(r *record) {
	u.cpu.add(r, r.task.CpuMillis)
	u.memory.add(r, r.task.MemoryBytes)
	for _, grant := range r.task.Devices {
		key := device{grant.Kind, grant.Index}
		if u.devices[key] == nil {
			u.devices[key] = &total{}
		}
		u.devices[key].add(r, grant.Millis)
	}
	if !r.stray() {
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
	for _, use := range pathsOf(r) {
		u.paths = append(u.paths, strayPath{use, r})
	}
}

// collision returns a stray that keeps a task from starting and says why, or returns nil.
func (u *usage) collision(r *record, node *messages.Resources) (stray *record, why string) {
	if u.unknown != nil {
		return u.unknown, "may hold what it needs"
	}
	for _, wanted := range claimsOf(r) {
		if stray := u.claims[wanted]; stray != nil {
			return stray, "has the same " + wanted.kind
		}
	}
	for _, wanted := range pathsOf(r) {
		if at := slices.IndexFunc(u.paths, func(held strayPath) bool { return held.clashes(wanted) }); at >= 0 {
			return u.paths[at].stray, "writes to " + u.paths[at].path
		}
	}
	for _, grant := range r.task.Devices {
		if held := u.devices[device{grant.Kind, grant.Index}]; held.lacks(grant.Millis, messages.WholeDevice) {
			return held.stray, fmt.Sprintf("holds %s %d", grant.Kind, grant.Index)
		}
	}
	switch {
	case u.cpu.lacks(r.task.CpuMillis, node.GetCpuMillis()):
		return u.cpu.stray, "holds CPU that it needs"
	case u.memory.lacks(r.task.MemoryBytes, node.GetMemoryBytes()):
		return u.memory.stray, "holds memory that it needs"
	}
	for _, other := range u.services {
		// The lowest ID is chosen so that the answer does not depend on the order of the map.
		if r.revision.Spec.Conflicts(other.revision.Spec) && (stray == nil || other.task.Id < stray.task.Id) {
			stray = other
		}
	}
	return stray, "it conflicts with"
}

// strayInTheWay says which stray a task that has yet to start must wait for, or returns nothing.
func (t *tasks) strayInTheWay(r *record) string {
	if t.strays == 0 {
		return ""
	}
	if t.usage == nil {
		t.usage = &usage{claims: map[claim]*record{}, services: map[uint64]*record{}, devices: map[device]*total{}}
		for _, other := range t.records.Values() {
			if other.mayRun() {
				t.usage.add(other)
			}
		}
	}
	stray, why := t.usage.collision(r, t.Resources)
	if stray == nil {
		return ""
	}
	name := fmt.Sprint("task ", stray.task.Id)
	if stray.revision != nil {
		name += " of " + stray.revision.Spec.Name
	}
	return fmt.Sprintf("waits for %s, which %s, to stop: it is no longer assigned to this node", name, why)
}

// usageChanged has the tasks that wait looked at again, once for all the messages that are in the mailbox.
func (t *tasks) usageChanged() {
	t.usage = nil
	t.recheck = true
}

// tellOfStrays lets a server that was restored wait for tasks that its backup does not know.
func (t *tasks) tellOfStrays(c *kit.Context) {
	if stopping := t.strays > 0; stopping != t.toldStrays {
		t.toldStrays = stopping
		leftovers := &plumbing.UnwantedTasks{Stopping: stopping}
		c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_UnwantedTasks{UnwantedTasks: leftovers}})
	}
}
