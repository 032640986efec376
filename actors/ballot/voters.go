package ballot

import (
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// after holds back a slot's first task until the services that its service comes after are healthy or have succeeded.
type after struct {
	waiting    waitList[bool]
	dependents reconcile.AfterIndex
}

func (a *after) reset(*kit.Context, *registry.Snapshot) { *a = after{waiting: waitList[bool]{}} }

func (a *after) vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes {
	service := snapshot.ServiceView(ballot.Service)
	if service == nil || service.BlockedBy() == nil {
		return unanimous(ballot, yes)
	}
	a.waiting[service.Id] = true
	a.dependents.Set(service.Id, service.Spec)
	reason := explain.After(service.BlockedBy())
	return waitWhere(ballot, reason, func(_ int, task *messages.Task) bool { return !task.Replacement })
}

func (a *after) update(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	if len(a.waiting) == 0 {
		return
	}
	freed := a.waiting.changedIn(effects)
	for _, id := range a.dependents.Affected(snapshot, effects) {
		if service := snapshot.ServiceView(id); service == nil || service.BlockedBy() == nil {
			freed = append(freed, id)
		}
	}
	for _, id := range freed {
		a.dependents.Set(id, nil)
	}
	a.waiting.wake(c, freed)
}

// restore holds back tasks with volumes or claims until the nodes have said what became of those since the backup
// that was restored.
type restore struct {
	waiting waitList[bool]
	// restoring is set if a service was told to wait while the restore was under way.
	restoring bool
}

func (r *restore) reset(*kit.Context, *registry.Snapshot) { *r = restore{waiting: waitList[bool]{}} }

func (r *restore) vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes {
	var held []bool
	if service := snapshot.ServiceView(ballot.Service); service != nil {
		held = service.HeldByRestore(ballot.Tasks)
	}
	if !slices.Contains(held, true) {
		return unanimous(ballot, yes)
	}
	r.waiting[ballot.Service] = true
	r.restoring = r.restoring || snapshot.Meta().GetRestoring()
	return waitWhere(ballot, snapshot.VolumesUnknown(), func(i int, _ *messages.Task) bool { return held[i] })
}

func (r *restore) update(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects) {
	put, deleted := effects.Put, effects.Deleted
	changed := len(put.Providers)+len(deleted.Providers)+len(put.Services)+len(deleted.Services) > 0
	if changed || r.restoring && !snapshot.Meta().GetRestoring() {
		r.waiting.wake(c, r.waiting.services())
		r.restoring = false
	}
}

// secrets holds a task back until its secrets exist, and the key opens them.
type secrets struct {
	waiting waitList[bool]
	key     *seal.Key
}

func (s *secrets) reset(*kit.Context, *registry.Snapshot) { s.waiting = waitList[bool]{} }

func (s *secrets) vote(snapshot *registry.Snapshot, ballot *plumbing.Ballot) *plumbing.Votes {
	votes := unanimous(ballot, yes)
	for i, task := range ballot.Tasks {
		if i > 0 && task.Revision == ballot.Tasks[i-1].Revision {
			votes.Votes[i] = votes.Votes[i-1]
		} else if reason := s.whyUnusable(snapshot, snapshot.Revision(ballot.Service, task.Revision)); reason != "" {
			votes.Votes[i] = wait(reason)
			s.waiting[ballot.Service] = true
		}
	}
	return votes
}

// whyUnusable says why the secrets of a revision cannot be given to its tasks, or returns nothing.
func (s *secrets) whyUnusable(snapshot *registry.Snapshot, revision *messages.Revision) string {
	template := revision.GetSpec().GetTemplate()
	names := template.SecretNames()
	if len(names) == 0 {
		return ""
	}
	if missing := snapshot.AbsentSecrets(revision.Spec); len(missing) > 0 {
		return explain.MissingSecrets(revision.Spec.Namespace, missing)
	}
	shapes := make(map[string]*plumbing.SecretShape)
	for _, name := range names {
		value, err := s.key.Open(snapshot.SecretFor(revision, name))
		if err != nil {
			return explain.UnreadableSecret(name, err)
		}
		shapes[name] = plumbing.ShapeOf(value)
	}
	// The registry refuses a value that cannot be a variable, unless the value was stored without its shape.
	shapeOf := func(name string) *plumbing.SecretShape { return shapes[name] }
	if err := validate.SecretVariables(template, shapeOf); err != nil {
		return err.Error()
	}
	return ""
}

func (s *secrets) update(c *kit.Context, _ *registry.Snapshot, effects *plumbing.Effects) {
	if len(effects.Put.Secrets) > 0 {
		s.waiting.wake(c, s.waiting.services())
	} else if len(s.waiting) > 0 {
		s.waiting.wake(c, s.waiting.changedIn(effects))
	}
}
