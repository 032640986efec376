package gateway

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// These generous estimates of encoded sizes decide when a notification is full.
const (
	statusBytes = 2048
	infoBytes   = 512
)

// page is a notification that lacks only the reasons which the leader's actors know.
type page struct {
	*messages.Notification
	services []*registry.ServiceView
	tasks    []*messages.Task
	bytes    int
}

// servicesMentioned returns the services that the page has a status or a task of.
func (p *page) servicesMentioned(snapshot *registry.Snapshot) []*registry.ServiceView {
	services := slices.Clone(p.services)
	seen := make(map[uint64]bool)
	for _, service := range services {
		seen[service.Id] = true
	}
	for id := range messages.ByService(p.tasks) {
		if !seen[id] {
			services = append(services, snapshot.ServiceView(id))
			seen[id] = true
		}
	}
	return services
}

func (p *page) full() bool { return p.bytes >= maxMessageBytes/2 }

func (p *page) addTask(task *messages.Task) {
	p.tasks = append(p.tasks, task)
	p.bytes += infoBytes + len(task.Item) + len(task.Reason)
}

// nextPage takes the services first, so that a subscriber knows a service before any of its tasks.
func (s *subscription) nextPage(snapshot *registry.Snapshot) *page {
	p := &page{Notification: &messages.Notification{Resync: s.resync, Version: snapshot.Version()}}
	if s.resync {
		s.queueEverything(snapshot)
	}
	for !p.full() && s.services.Len() > 0 {
		id, _ := s.services.PopMin()
		if service := snapshot.ServiceView(id); service != nil {
			p.services = append(p.services, service)
			p.bytes += statusBytes
			s.known[id] = true
		} else if present, sent := s.known[id]; sent && !present {
			p.DeletedServices = append(p.DeletedServices, id)
			delete(s.known, id)
		}
	}
	for !p.full() && s.tasks.Len() > 0 {
		id, key, _ := s.tasks.PopMin()
		if task := snapshot.Task(key.service, key.slot, id); task != nil {
			p.addTask(task)
		} else {
			p.DeletedTasks = append(p.DeletedTasks, id)
		}
	}
	for !p.full() && s.backlog.Len() > 0 {
		service, slot, _ := s.backlog.PopMin()
		for task := range snapshot.Tasks(service, slot) {
			if p.full() && task.Slot != slot {
				s.backlog.Set(service, task.Slot)
				break
			}
			slot = task.Slot
			p.addTask(task)
		}
	}
	p.More = s.hasPending()
	return p
}

// queueEverything begins a resync.
func (s *subscription) queueEverything(snapshot *registry.Snapshot) {
	s.resync = false
	s.version = snapshot.Version()
	s.known = make(map[uint64]bool)
	for service := range snapshot.Services() {
		if s.covers(service) {
			s.services.Insert(service.Id)
			if s.Tasks {
				s.backlog.Set(service.Id, 0)
			}
		}
	}
}

// fill makes the statuses of the page's services and tasks.
func (p *page) fill(
	snapshot *registry.Snapshot, explanations map[uint64]*plumbing.Explanation, now time.Time,
) *messages.Notification {
	for _, service := range p.services {
		p.Services = append(p.Services, statusOf(snapshot, service, explanations[service.Id], now))
	}
	for id, tasks := range messages.ByService(p.tasks) {
		service := snapshot.Service(id)
		for _, task := range tasks {
			p.Tasks = append(p.Tasks, infoOf(snapshot, service, task, explanations[id], now))
		}
	}
	return p.Notification
}
