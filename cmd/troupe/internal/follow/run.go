package follow

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

const (
	// A verdict that a task never fits must last this long, since it may be about the spec or the
	// node as they were a moment ago.
	verdictTime = 400 * time.Millisecond
	// farewellTime is how long a run that is cut short goes on printing what its tasks wrote.
	farewellTime = 5 * time.Second
)

// Run follows what has just been applied until its jobs have ended, or without jobs, its services.
type Run struct {
	Client query.Client
	Screen *console.Console
	// Quiet leaves out all but failures, and Bare the prefixes of the tasks' lines.
	Quiet, Bare bool
	// Began is a moment before the apply. What was written or had ended by then is old.
	Began time.Time
	// Local is set if the cluster exists for this run alone.
	Local *Local

	first, now []*messages.ServiceStatus
	work       *ownWork
	// since is when each service's output becomes this run's. It is zero for a new service.
	since map[uint64]time.Time
	// outputs are by service.
	outputs map[uint64]*output
}

// Local is a cluster that ends with the run.
type Local struct {
	// DataDir is empty if nothing is kept.
	DataDir string
	// Halt stops every task, and returns when they have ended.
	Halt func()
}

// Follow returns nil if all went well. If ctx is cancelled the run counts as interrupted.
func (r *Run) Follow(ctx context.Context, changes []*messages.Change) error {
	// Tasks may have started already, so even a run that is cut short now has something to tell.
	lingering, cancel := Linger(ctx)
	defer cancel()
	first, err := Statuses(lingering, r.Client, changes)
	r.first, r.work = first, workOf(first, changes)
	if err != nil {
		return r.conclude(ctx, err)
	}
	r.now = r.work.own(r.first)
	r.date(changes)

	r.outputs = r.startOutputs()
	err = r.watch(ctx)
	r.Screen.SetStatus()
	if r.Local != nil {
		r.Local.Halt()
	}
	if err == nil || r.Local != nil {
		r.finishOutputs(ctx)
	}
	for _, output := range r.outputs {
		output.abandon()
	}
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r.conclude(ctx, err)
}

// Linger returns a context that ends a few seconds after ctx has, for a run's last words.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	lingering, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(farewellTime, cancel) })
	return lingering, cancel
}

// date works out since. It prefers the cluster's clock to ours wherever they may differ.
func (r *Run) date(changes []*messages.Change) {
	r.since = map[uint64]time.Time{}
	statuses := byID(r.first)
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

// old reports whether a job had ended before this run.
func (r *Run) old(s *messages.ServiceStatus) bool {
	return view.IsJob(s) && s.EndedAt != nil && s.EndedAt.AsTime().Before(r.since[s.Id])
}

func (r *Run) startOutputs() map[uint64]*output {
	outputs := map[uint64]*output{}
	if r.Quiet {
		return outputs
	}
	alone := len(r.first) == 1 && view.OneSlot(r.first[0])
	for _, status := range r.first {
		if !r.old(status) {
			outputs[status.Id] = startOutput(r.Client, r.Screen, r.logsRequest(status), !alone && !r.Bare, alone)
		}
	}
	return outputs
}

// logsRequest selects this run's output of a service, and none of whatever takes its name later.
func (r *Run) logsRequest(s *messages.ServiceStatus) *messages.LogsRequest {
	request := &messages.LogsRequest{Namespace: s.Namespace, Name: s.Name, Id: s.Id, UntilEnded: true}
	if since := r.since[s.Id]; !since.IsZero() {
		request.Since = timestamppb.New(since)
	}
	// Nobody else writes to a local cluster.
	if runsOnce(s) && r.Local == nil {
		request.LastIteration = new(r.work.expected[s.Id].Iteration)
	}
	return request
}

// deciding returns the services on which the run's end and outcome depend.
func (r *Run) deciding(statuses []*messages.ServiceStatus) []*messages.ServiceStatus {
	if slices.ContainsFunc(r.first, view.IsJob) {
		return filter(statuses, view.IsJob)
	}
	return statuses
}

func (r *Run) unfinished() []*messages.ServiceStatus {
	return filter(r.deciding(r.now), func(s *messages.ServiceStatus) bool { return !ended(s) })
}

func (r *Run) watch(ctx context.Context) error {
	progress := newProgress(r.Screen)
	limits := limitWarnings{}
	var hopeless error
	fitted := time.Now()
	err := query.Watch(ctx, r.Client, ids(r.first), func(all []*messages.ServiceStatus) bool {
		statuses := r.work.own(all)
		r.now = statuses
		limits.warn(r.Screen.Err, statuses)
		if misfit, wait := neverFits(statuses); misfit == nil || r.Local == nil {
			fitted = time.Now()
		} else if time.Since(fitted) >= verdictTime {
			hopeless = exit.Failed.Errorf("%s cannot run on this machine: %s%s", name(misfit), wait.Reason, r.cpuHint(ctx, misfit, wait))
			return true
		}
		if !r.Quiet {
			progress.update(time.Now(), statuses)
		}
		return len(r.unfinished()) == 0
	})
	return errors.Join(err, hopeless)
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
	if !view.IsJob(status) || !strings.Contains(wait.Reason, "CPU") {
		return ""
	}
	full, _, err := query.Services(ctx, r.Client, &messages.ListServicesRequest{Ids: []uint64{status.Id}, WithSpecs: true})
	if err != nil || len(full) == 0 {
		return ""
	}
	if spec := full[0].Spec; spec.GetConcurrency() > 0 || spec.GetTemplate().GetResources().GetCpuMillis() != oneCPU {
		return ""
	}
	return "; one CPU for each task is the default, which --concurrency lifts, or concurrency or resources.cpu in a job file"
}

func (r *Run) finishOutputs(ctx context.Context) {
	patience, giveUp := Linger(ctx)
	defer giveUp()

	statuses := byID(r.now)
	for id, output := range r.outputs {
		// The server ends the stream of a job that has ended, and of no other.
		status := statuses[id]
		if status == nil || !view.IsJob(status) || status.EndedAt == nil || r.work.replaced[id] != "" {
			output.catchUp()
		}
	}
	for _, output := range r.outputs {
		output.wait(patience)
	}
}
