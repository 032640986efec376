package registry

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// A task's output stays on its node. The registry knows which nodes may have a service's, and says when they are to
// drop a job's: once `keep` has passed since the run ended. The job's results go at the same time.

// expiryPeriods divides a job's `keep`. The runs that end in one period share a row and expire with the last of them,
// so a job has about this many rows however often it runs.
const expiryPeriods = 100

// recordNodeOf remembers the node of a task that has ended, since the task's own record will be pruned.
func (w *Writer) recordNodeOf(service *ServiceView, task *messages.Task) {
	old := serviceNodeTable.Get(w.live.db, key{a: task.Service, b: task.Node})
	known := old != nil && (old.Iteration >= task.Iteration || !service.Spec.IsJob())
	if known || task.Node == 0 || service.Removed || !w.raiseLevel() {
		return
	}
	serviceNodeTable.Put(w.tx, &plumbing.ServiceNode{
		Service: task.Service, Node: task.Node, NodeName: w.live.Provider(task.Node).GetName(),
		Iteration: task.Iteration,
	})
}

// forgetNodeOfServices is for a node that was removed long ago. A job remembers it until its output expires.
func (w *Writer) forgetNodeOfServices(node uint64) {
	for service := range w.live.Services() {
		if !w.live.Spec(service).IsJob() {
			serviceNodeTable.Delete(w.tx, serviceNodeTable.Get(w.live.db, key{a: service.Id, b: node}))
		}
	}
}

// NodesOf visits the IDs and names of the nodes that may have output of a service, of any iteration. They include
// nodes that have been removed.
func (s *Snapshot) NodesOf(service uint64) iter.Seq2[uint64, string] { return s.NodesSince(service, 0) }

// NodesSince is NodesOf, and may leave out the nodes that have had no task since an iteration of a job began.
func (s *Snapshot) NodesSince(service uint64, iteration uint32) iter.Seq2[uint64, string] {
	return func(yield func(uint64, string) bool) {
		for known := range serviceNodeTable.Group(s.db, key{a: service}) {
			recent := known.Iteration >= iteration || s.CountsOn(service, known.Node).Live > 0
			if recent && !yield(known.Node, cmp.Or(s.Provider(known.Node).GetName(), known.NodeName)) {
				return
			}
		}
		for node := range s.CountsByNode(service) {
			if serviceNodeTable.Get(s.db, key{a: service, b: node}) == nil && !yield(node, s.NodeName(node)) {
				return
			}
		}
	}
}

// NodeName returns the name of a node, or what can be said of one that has been removed.
func (s *Snapshot) NodeName(node uint64) string {
	if provider := s.Provider(node); provider != nil {
		return provider.Name
	}
	return "removed-" + strconv.FormatUint(node, 10)
}

// OutputExpiredBelow returns the lowest ID of a service's tasks whose output nodes must keep. They keep all of a
// service that the registry has never known, such as one that was made after the backup that was restored.
func (s *Snapshot) OutputExpiredBelow(service uint64) uint64 {
	if present := s.Service(service); present != nil {
		return present.OutputExpiredBelow
	}
	skips := func(ids *plumbing.IDRange) bool { return ids.First <= service && service <= ids.Last }
	if service > s.Meta().GetLastService() || slices.ContainsFunc(s.Meta().GetSkippedServices(), skips) {
		return 0
	}
	return math.MaxUint64
}

// recordEndedRun notes when the iteration of a job ended that is about to be left behind.
func (w *Writer) recordEndedRun(service *plumbing.Service) {
	if !w.live.Spec(service).IsJob() || service.Outcome == scheduled || service.Expired || !w.raiseLevel() {
		return
	}
	ended, period := cmp.Or(service.EndedAt, w.now), max(int64(w.live.Spec(service).KeepTime())/expiryPeriods, 1)
	before := endedRunTable.Get(w.live.db, key{a: service.Id, b: uint64(service.Iteration - 1)})
	if before != nil && before.EndedAt/period == ended/period {
		ended = max(ended, before.EndedAt)
		endedRunTable.Delete(w.tx, before)
	}
	endedRunTable.Put(w.tx, &plumbing.EndedRun{
		Service: service.Id, Iteration: service.Iteration, EndedAt: ended, LastTask: w.live.Meta().GetLastTask(),
	})
}

// expiresAt returns when a run that ended at the given time expires. One that ended under an earlier Troupe is
// kept as long from the upgrade.
func (v *ServiceView) expiresAt(ended int64) int64 {
	ended = max(ended, levelTable.Get(v.snapshot.db, key{}).GetRaisedAt())
	return ended + min(int64(v.Spec.KeepTime()), math.MaxInt64-ended)
}

// NextExpiry returns when the oldest run of a job that is still kept expires, which may have passed, or zero.
// Held is set if it stays even then, because another job needs it or the cluster has yet to be upgraded.
func (v *ServiceView) NextExpiry() (at int64, held bool) {
	if !v.Spec.IsJob() || v.Removed {
		return 0, false
	}
	for run := range endedRunTable.Group(v.snapshot.db, key{a: v.Id}) {
		return v.expiresAt(run.EndedAt), false
	}
	if v.EndedAt == 0 || v.Expired {
		return 0, false
	}
	return v.expiresAt(v.EndedAt), !v.snapshot.atCurrentLevel() || v.outputsAwaited()
}

// expire drops the runs of a job that have expired by a time.
func (w *Writer) expire(job *ServiceView, through int64) *messages.Failure {
	if due, held := job.NextExpiry(); due == 0 || held || due > through {
		return messages.Failf(stale, "%s has nothing that has expired", job.Name)
	}
	service := proto.CloneOf(job.Service)
	var last *plumbing.EndedRun
	var runs []*plumbing.EndedRun
	for run := range endedRunTable.Group(w.live.db, key{a: job.Id}) {
		if job.expiresAt(run.EndedAt) > through {
			break
		}
		runs, last = append(runs, run), run
	}
	endedRunTable.DeleteAll(w.tx, slices.Values(runs))
	if last == nil {
		last = &plumbing.EndedRun{Iteration: job.Iteration, LastTask: w.live.Meta().GetLastTask()}
		service.Expired, service.HasExpiredSlots = true, true
		w.dropResults(job.Id)
		w.eventOf(job, "job.expired", "its output and results are dropped, %s after it ended", w.since(job.EndedAt))
	}
	service.OutputExpiredBelow = max(service.OutputExpiredBelow, last.LastTask+1)
	serviceTable.Put(w.tx, service)
	for _, known := range slices.Collect(serviceNodeTable.Group(w.live.db, key{a: job.Id})) {
		if known.Iteration <= last.Iteration {
			serviceNodeTable.Delete(w.tx, known)
		}
	}
	return nil
}

// ExpiredFailure says that a job's output and results have expired, or returns nil if they have not.
func (v *ServiceView) ExpiredFailure() *messages.Failure {
	if !v.Expired {
		return nil
	}
	return messages.Failf(notFound, "the output and results of %s have expired, since it ended more than %s ago "+
		"(keep): `troupe rerun %[1]s` runs it again", v.Name, units.Duration(v.Spec.KeepTime()))
}
