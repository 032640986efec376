package registry

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// ProjectedNode is a node as it would be if some tasks came and others went. A copy can be changed without
// changing the original.
type ProjectedNode struct {
	NodeResources
	// guests lists the services of the tasks that come.
	guests  guests
	leavers []*messages.Task
}

// AddTasks adds so many tasks of a service, which hold the devices between them.
func (s *ProjectedNode) AddTasks(service uint64, need Need, tasks int, devices []*messages.DeviceGrant) {
	s.Used.CPU, s.Used.Memory = s.Used.CPU+int64(tasks)*need.CPU, s.Used.Memory+int64(tasks)*need.Memory
	s.Tasks += int64(tasks)
	s.DevicesAndPorts = s.DevicesAndPorts.plus(devices, slices.Repeat(need.Ports, tasks), 1)
	s.guests.add(service)
}

// guests is a set of services, whose first few cost no allocation.
type guests struct {
	few  [4]uint64
	more []uint64
}

func (g *guests) add(service uint64) {
	if g.has(service) {
		return
	}
	if at := slices.Index(g.few[:], 0); at >= 0 {
		g.few[at] = service
	} else {
		g.more = append(slices.Clip(g.more), service)
	}
}

func (g *guests) has(service uint64) bool {
	return service != 0 && slices.Contains(g.few[:], service) || slices.Contains(g.more, service)
}

// RemoveTasks takes away live tasks of the node.
func (s *ProjectedNode) RemoveTasks(tasks ...*messages.Task) {
	for _, task := range tasks {
		s.count(task, -1)
	}
	s.leavers = append(slices.Clip(s.leavers), tasks...)
}

// RestoreTask undoes the Vacate of a task.
func (s *ProjectedNode) RestoreTask(task *messages.Task) {
	s.count(task, 1)
	at := slices.Index(s.leavers, task)
	s.leavers = slices.Concat(s.leavers[:at], s.leavers[at+1:])
}

// HasTaskOn reports whether a service would have a task there that has not been told to stop.
func (s *Snapshot) HasTaskOn(site *ProjectedNode, service uint64) bool {
	staying := s.CountsOn(service, site.ID).Staying
	for _, task := range site.leavers {
		staying -= count(task.Service == service && task.Staying())
	}
	return staying > 0 || site.guests.has(service)
}

// group is a set of services whose tasks a rule is about.
type group struct {
	// members is in order.
	members []uint64
	// live counts their tasks by node. It is made when that costs less than asking node by node.
	live  map[uint64]int64
	asked int
}

func (g *group) has(service uint64) bool {
	_, found := slices.BinarySearch(g.members, service)
	return found
}

// tasksOn counts the group's tasks on a site, those that are stopping included.
func (g *group) tasksOn(s *Snapshot, site *ProjectedNode) (tasks int64) {
	if len(g.members) == 0 {
		return 0
	}
	const often = 8
	// The writer's own snapshot has no version, and changes between one question and the next.
	g.asked++
	if g.asked == often && s.version != 0 {
		g.live = make(map[uint64]int64)
		for _, service := range g.members {
			for node, presence := range s.CountsByNode(service) {
				g.live[node] += presence.Live
			}
		}
	}
	if node := site.ID; g.live != nil {
		tasks = g.live[node]
	} else {
		for _, service := range g.members {
			tasks += s.CountsOn(service, node).Live
		}
	}
	for _, task := range site.leavers {
		tasks -= count(g.has(task.Service))
	}
	for _, services := range [][]uint64{site.guests.few[:], site.guests.more} {
		for _, service := range services {
			tasks += count(g.has(service))
		}
	}
	return tasks
}

// namesOn returns the names of the group's services that have tasks on a site.
func (g *group) namesOn(s *Snapshot, site *ProjectedNode) (names []string) {
	for _, service := range g.members {
		if s.CountsOn(service, site.ID).Live > 0 || site.guests.has(service) {
			names = append(names, s.Service(service).GetName())
		}
	}
	return names
}
