package follow

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
)

const (
	// neverFitsTime is how long a task must be said never to fit before a local run gives up. The first
	// such status may be about the spec or the node as they were a moment ago.
	neverFitsTime = 400 * time.Millisecond
	// graceTime is how long a run that is cut short goes on printing what its tasks wrote.
	graceTime = 5 * time.Second
	// slowPoll is the most time between two polls that serve only to show progress.
	slowPoll = 200 * time.Millisecond
)

// Run follows what has just been applied until its jobs have ended. If there are no jobs, it waits for the services.
type Run struct {
	Client  query.Client
	Console *console.Console
	// Output is where the tasks' output goes, and Format how it is put together.
	Output *Destination
	Format Format
	// Declared has the services that were applied, in the order of the request.
	Declared []*messages.ServiceDeclaration
	// Positions records what has been printed of each job. Without any, all of a job's output is printed.
	Positions *Positions
	// Quiet leaves out all but failures.
	Quiet bool
	// Began is a moment before the apply. What was written or had ended by then belongs to an earlier run.
	Began time.Time
	// Local is set if the cluster exists for this run alone.
	Local *Local
	// Beside is more work that the run answers for.
	Beside []Companion

	// initial holds the statuses just after the apply, and latest those of the last poll.
	initial, latest []*messages.ServiceStatus
	expected        *expectation
	// lists has, by job, those whose order may not be that of the slots.
	lists map[uint64]*delivery.List
	// since is when each service's output becomes this run's. It is zero for a new service.
	since map[uint64]time.Time
	// outputs and jobs are by service. Each service is in one of them, unless nothing is printed of it.
	outputs map[uint64]*output
	jobs    map[uint64]*jobOutput
	// jobEnded gets a value when the output of a job has seen its end.
	jobEnded chan struct{}
}

// Local is a cluster that ends with the run.
type Local struct {
	// DataDir is empty if nothing is kept.
	DataDir string
	// StopTasks stops every task, and returns when they have ended.
	StopTasks func()
	// ReadOutput reads from its node, which is in this process.
	ReadOutput func(context.Context, *messages.ReadOutputRequest) (*messages.ReadOutputResponse, error)
}

// Follow returns nil if all went well. If ctx is cancelled the run counts as interrupted.
func (r *Run) Follow(ctx context.Context, changes []*messages.Change) error {
	// Tasks may have started already, so even a run that has been cut short has something to report.
	withGrace, cancel := WithGrace(ctx)
	defer cancel()
	initial, err := Statuses(withGrace, r.Client, changes)
	r.initial = initial
	r.expected = expectChanges(initial, changes)
	if err == nil {
		r.lists, err = r.findLists(withGrace, changes)
	}
	if err != nil {
		return r.report(ctx, err)
	}
	r.latest = r.expected.withoutReplaced(r.initial)
	r.setSince(changes)

	printing, stopPrinting := context.WithCancel(withGrace)
	defer stopPrinting()
	r.startOutputs(printing, changes)
	awaitCompanions := r.startCompanions(withGrace)
	err = r.watch(ctx)
	r.Console.SetStatus()
	if r.Local != nil {
		r.Local.StopTasks()
	}
	if err == nil || r.Local != nil {
		r.finishOutputs(withGrace, err != nil)
	}
	stopPrinting()
	for _, job := range r.jobs {
		job.abandon()
	}
	for _, output := range r.outputs {
		output.cancel()
	}
	companionErr := awaitCompanions()
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	err = r.report(ctx, err)
	if companionErr != nil && ctx.Err() == nil {
		return exit.Failed.Wrap(companionErr)
	}
	return err
}

// Companion is work that goes on beside a run, such as fetching its results. Once ended is closed, it does what is
// left and returns. An error fails the run.
type Companion func(ctx context.Context, jobs []*messages.ServiceStatus, ended <-chan struct{}) error

// startCompanions returns a function that tells them of the run's end, and waits for them.
func (r *Run) startCompanions(ctx context.Context) (await func() error) {
	ended := make(chan struct{})
	errs := make([]error, len(r.Beside))
	var running sync.WaitGroup
	for i, companion := range r.Beside {
		running.Go(func() { errs[i] = companion(ctx, filter(r.initial, view.IsJob), ended) })
	}
	return func() error {
		close(ended)
		running.Wait()
		return errors.Join(errs...)
	}
}

// WithGrace returns a context that ends a few seconds after ctx has, so that a run can print its last output.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(graceTime, cancel) })
	return extended, cancel
}

// setSince takes each time from the cluster's clock where it can, because this machine's may differ.
func (r *Run) setSince(changes []*messages.Change) {
	r.since = map[uint64]time.Time{}
	statuses := byID(r.initial)
	for _, change := range changes {
		status := statuses[change.Id]
		switch {
		case change.Kind == "pool" || change.Action == "created":
		case change.Action != "unchanged" && r.Local == nil && status.GetUpdatedAt() != nil:
			r.since[change.Id] = status.UpdatedAt.AsTime()
		default:
			r.since[change.Id] = r.Began
		}
	}
}

// endedEarlier reports whether a job had ended before this run.
func (r *Run) endedEarlier(s *messages.ServiceStatus) bool {
	return view.IsJob(s) && s.EndedAt != nil && s.EndedAt.AsTime().Before(r.since[s.Id])
}

func (r *Run) startOutputs(ctx context.Context, changes []*messages.Change) {
	r.outputs, r.jobs, r.jobEnded = map[uint64]*output{}, map[uint64]*jobOutput{}, make(chan struct{}, 1)
	if r.Quiet && r.releasesOutput() {
		for _, job := range filter(r.initial, RunsOnce) {
			go r.discardOutput(ctx, job)
		}
	}
	if r.Quiet {
		return
	}
	created := map[uint64]bool{}
	for _, change := range changes {
		created[change.Id] = created[change.Id] || change.Kind != "pool" && change.Action == "created"
	}
	actors := r.actorJobs(ctx)
	var streamed []*messages.ServiceStatus
	// Every position is checked against standard output before anything is written to that.
	for _, status := range r.initial {
		if RunsOnce(status) && !actors[status.Id] {
			r.jobs[status.Id] = r.newJobOutput(ctx, status, created[status.Id])
		} else {
			streamed = append(streamed, status)
		}
	}
	for _, job := range r.jobs {
		go job.run()
	}
	for _, status := range streamed {
		if output := r.startLogs(status); output != nil {
			r.outputs[status.Id] = output
		}
	}
}

// actorJobs returns the IDs of the jobs of actors, which have no exact output to answer for.
func (r *Run) actorJobs(ctx context.Context) map[uint64]bool {
	jobs := filter(r.initial, RunsOnce)
	if r.Local != nil || len(jobs) == 0 {
		return nil
	}
	// If this fails, so does the watch.
	actors, _ := query.ActorJobs(ctx, r.Client, ids(jobs)...)
	return actors
}

// alone reports whether the run has a single slot.
func (r *Run) alone() bool { return len(r.initial) == 1 && view.OneSlot(r.initial[0]) }

// startLogs prints a service's lines as they come. It returns nil if none of them can be this run's.
func (r *Run) startLogs(s *messages.ServiceStatus) *output {
	if r.endedEarlier(s) {
		return nil
	}
	return startOutput(r.Client, r.Output, r.logsRequest(s), !r.alone() && !r.Format.bare(), r.alone())
}

// logsRequest selects this run's output of a service, and none of whatever takes its name later.
func (r *Run) logsRequest(s *messages.ServiceStatus) *messages.LogsRequest {
	request := &messages.LogsRequest{Namespace: s.Namespace, Name: s.Name, Id: s.Id, UntilEnded: true}
	if since := r.since[s.Id]; !since.IsZero() {
		request.Since = timestamppb.New(since)
	}
	// Nobody else writes to a local cluster.
	if RunsOnce(s) && r.Local == nil {
		request.LastIteration = new(r.expected.initial[s.Id].Iteration)
	}
	return request
}

// awaited returns the jobs, or all if the run has only services. The run ends when these do, with their outcome.
func (r *Run) awaited(statuses []*messages.ServiceStatus) []*messages.ServiceStatus {
	if slices.ContainsFunc(r.initial, view.IsJob) {
		return filter(statuses, view.IsJob)
	}
	return statuses
}

func (r *Run) unfinished() []*messages.ServiceStatus { return filter(r.awaited(r.latest), active) }

func (r *Run) watch(ctx context.Context) error {
	progress := newProgress(r.Console)
	limits := limitWarnings{}
	var fitErr error
	began := time.Now()
	lastFitted := began
	err := query.Watch(ctx, r.Client, ids(r.initial), func(statuses []*messages.ServiceStatus) bool {
		r.latest = r.expected.withoutReplaced(statuses)
		limits.warn(r.Console.Err, r.latest)
		status, wait := neverFits(r.latest)
		if status == nil || r.Local == nil {
			lastFitted = time.Now()
		} else if time.Since(lastFitted) >= neverFitsTime {
			reason := wait.Reason + r.cpuHint(ctx, status, wait)
			fitErr = exit.Failed.Errorf("%s cannot run on this machine: %s", name(status), reason)
			return true
		}
		if !r.Quiet {
			progress.update(time.Now(), r.latest)
		}
		if len(r.unfinished()) == 0 {
			return true
		}
		r.pause(ctx, time.Since(began))
		return false
	})
	return errors.Join(err, fitErr)
}

// pause keeps the polls of a long run few, where the output of its jobs will tell of their end.
func (r *Run) pause(ctx context.Context, elapsed time.Duration) {
	unfinished := r.unfinished()
	if slices.ContainsFunc(unfinished, func(s *messages.ServiceStatus) bool { return !r.jobs[s.Id].awaitsEnd() }) {
		return
	}
	select {
	case <-time.After(min(elapsed/8, slowPoll)):
	case <-r.jobEnded:
	case <-ctx.Done():
	}
}

func neverFits(statuses []*messages.ServiceStatus) (*messages.ServiceStatus, *messages.Wait) {
	for _, status := range statuses {
		for _, wait := range status.Waits {
			if wait.NeverFits {
				return status, wait
			}
		}
	}
	return nil, nil
}

// cpuHint explains a need for CPU that the user may never have stated.
func (r *Run) cpuHint(ctx context.Context, status *messages.ServiceStatus, wait *messages.Wait) string {
	const oneCPU = 1000
	if !view.IsJob(status) || !explain.LacksCPU(wait) {
		return ""
	}
	reply, err := r.Client.ListServices(ctx, &messages.ListServicesRequest{Ids: []uint64{status.Id}, WithSpecs: true})
	if err != nil || len(reply.Services) == 0 {
		return ""
	}
	spec := reply.Services[0].Spec
	if spec.GetConcurrency() > 0 || spec.GetTemplate().GetResources().GetCpuMillis() != oneCPU {
		return ""
	}
	return "; one CPU for each task is the default, which --concurrency lifts, " +
		"or concurrency or resources.cpu in a job file"
}

func (r *Run) finishOutputs(ctx context.Context, interrupted bool) {
	for _, job := range r.jobs {
		job.finish(interrupted)
	}
	for id, job := range r.jobs {
		if fallback := job.wait(ctx); fallback != nil {
			r.outputs[id] = fallback
		}
	}
	statuses := byID(r.latest)
	for id, output := range r.outputs {
		// The server ends the stream of a job that has ended. Any other stream must be ended from here.
		status := statuses[id]
		if status == nil || !view.IsJob(status) || status.EndedAt == nil || r.expected.replaced[id] != "" {
			output.stopFollowing()
		}
	}
	for _, output := range r.outputs {
		output.wait(ctx)
	}
}
