package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/explain"
)

// Service is the status of a service or a job.
type Service struct {
	ID          string     `json:"id"`
	Namespace   string     `json:"namespace"`
	Name        string     `json:"name"`
	Mode        string     `json:"mode"`
	State       string     `json:"state"`
	Desired     uint64     `json:"desired"`
	Running     uint64     `json:"running"`
	Healthy     uint64     `json:"healthy"`
	Updated     uint64     `json:"updated"`
	Waiting     uint64     `json:"waiting"`
	Succeeded   uint64     `json:"succeeded"`
	Failed      uint64     `json:"failed"`
	Loaded      uint64     `json:"loaded"`
	Rebalancing bool       `json:"rebalancing"`
	Revision    uint32     `json:"revision"`
	Iteration   uint32     `json:"iteration"`
	Reason      string     `json:"reason"`
	Waits       []Wait     `json:"waits"`
	AppliedBy   string     `json:"applied_by"`
	Source      string     `json:"source"`
	UpdatedAt   *time.Time `json:"updated_at"`
	StartedAt   *time.Time `json:"started_at"`
	EndedAt     *time.Time `json:"ended_at"`
	NextRun     *time.Time `json:"next_run"`
	LastRun     string     `json:"last_run"`
	// Update is updating, paused, rolling-back or rolled-back, or empty.
	Update       string      `json:"update"`
	Published    []Published `json:"published"`
	PortProblems []string    `json:"port_problems"`
	// LimitProblems says where its limits are not enforced, and why.
	LimitProblems []string `json:"limit_problems"`
	// Blocked counts those of the failed slots that did not run, because their items have failed upstream.
	Blocked uint64 `json:"blocked"`
	// Expired is set once a job's output and results have been dropped.
	Expired bool `json:"expired"`
	// ActorStats is set once its actors have been called by name.
	ActorStats *ActorUsage `json:"actor_stats,omitempty"`
	// OnDemand is set if its slots are shards.
	OnDemand bool `json:"on_demand"`

	job bool
	// abandonedBy names an upstream job that gave up before it had run the items of the slots that are left.
	abandonedBy string
}

// Wait is one reason why slots have no running task.
type Wait struct {
	Stage     string `json:"stage"`
	Count     uint64 `json:"count"`
	Reason    string `json:"reason"`
	NeverFits bool   `json:"never_fits"`
}

// NewService converts a status.
func NewService(s *messages.ServiceStatus) Service {
	return Service{
		Healthy: s.Healthy, Updated: s.Updated, Update: optionalEnumWord(s.Rollout.GetState(), "ROLLOUT_STATE_"),
		NextRun: optionalTime(s.NextRun), LastRun: optionalEnumWord(s.LastRun, "SERVICE_STATE_"),
		ID: id(s.Id), Namespace: s.Namespace, Name: s.Name,
		Mode: enumWord(s.Mode, "MODE_"), State: enumWord(s.State, "SERVICE_STATE_"),
		Desired: s.Desired, Running: s.Running, Waiting: s.Waiting, Succeeded: s.Succeeded, Failed: s.Failed,
		Loaded: s.Loaded, Rebalancing: s.Rebalancing,
		Revision: s.Revision, Iteration: s.Iteration, Reason: s.Reason, Waits: Map(s.Waits, NewWait),
		AppliedBy: s.AppliedBy, Source: s.Source,
		UpdatedAt: optionalTime(s.UpdatedAt), StartedAt: optionalTime(s.StartedAt), EndedAt: optionalTime(s.EndedAt),
		Published: Map(s.Published, newPublished), PortProblems: append([]string{}, s.PortProblems...),
		LimitProblems: append([]string{}, s.LimitProblems...), job: IsJob(s),
		Blocked: s.Blocked, Expired: s.Expired, OnDemand: s.OnDemand, abandonedBy: s.AbandonedBy,
		ActorStats: newActorUsage(s.ActorStats),
	}
}

// NewWait converts a reason for waiting.
func NewWait(w *messages.Wait) Wait {
	return Wait{Stage: w.Stage, Count: w.Count, Reason: w.Reason, NeverFits: w.NeverFits}
}

func (w Wait) String() string {
	return fmt.Sprintf("%s waiting (%s): %s", units.Count(w.Count, "slot"), w.Stage, w.Reason)
}

// IsJob reports whether the status is that of a job.
func IsJob(s *messages.ServiceStatus) bool { return (&messages.ServiceSpec{Mode: s.Mode}).IsJob() }

// ServiceColumns is the table of these services.
func ServiceColumns(services []Service) []Column[Service] {
	columns := []Column[Service]{
		{"NAMESPACE", func(s Service) console.Span { return plain(s.Namespace) }},
		{"NAME", func(s Service) console.Span { return plain(s.Name) }},
		{"MODE", func(s Service) console.Span { return plain(s.Mode) }},
		{"STATE", func(s Service) console.Span { return styledState(s.State) }},
		{"DESIRED", func(s Service) console.Span { return number(s.Desired) }},
		{"RUNNING", func(s Service) console.Span { return number(s.Running) }},
		{"LOADED", func(s Service) console.Span { return number(s.Loaded) }},
		{"WAITING", func(s Service) console.Span { return number(s.Waiting) }},
		{"SUCCEEDED", func(s Service) console.Span { return number(s.Succeeded) }},
		{"FAILED", func(s Service) console.Span { return number(s.Failed) }},
		{"REASON", func(s Service) console.Span { return plain(cmp.Or(s.Reason, cmp.Or(s.LimitProblems...))) }},
	}
	return onlyIfAny(columns, "LOADED", services, func(s Service) bool { return s.Loaded > 0 || s.State == "loaded" })
}

// Describe prints everything about one service.
func (s Service) Describe(out *console.Stream) {
	var rows [][]console.Span
	add := func(title string, value console.Span) {
		if value.Text != "" {
			rows = append(rows, []console.Span{console.Bold.Text(title), value})
		}
	}
	add("Name", plain(s.Name))
	add("Namespace", plain(s.Namespace))
	add("Mode", plain(s.Mode))
	add("State", styledState(s.State))
	add("Reason", plain(s.Reason))
	slots := fmt.Sprintf("%d desired, %d running, %d waiting, %d succeeded, %d failed",
		s.Desired, s.Running, s.Waiting, s.Succeeded, s.Failed)
	if s.Blocked > 0 {
		slots += fmt.Sprintf(" (%d of them upstream)", s.Blocked)
	}
	if s.Loaded > 0 {
		slots += fmt.Sprintf(", %d loaded", s.Loaded)
	}
	if s.OnDemand {
		add("Shards", plain(slots))
	} else {
		add("Slots", plain(slots))
	}
	if s.Healthy < s.Running && !s.job {
		add("Healthy", console.Plain.Textf("%d", s.Healthy))
	}
	if s.Update != "" {
		add("Update", console.Plain.Textf("%s, with %d of %d at revision %d",
			s.Update, s.Updated, s.Desired, s.Revision))
	}
	add("Last run", styledState(s.LastRun))
	add("Next run", plain(s.nextRun()))
	if s.Rebalancing {
		add("Rebalancing", plain("yes"))
	}
	if s.ActorStats != nil {
		add("Actors", plain(s.ActorStats.actors()))
		add("Calls", plain(s.ActorStats.calls()))
	}
	add("Published", plain(formatPublished(s.Published)))
	for _, problem := range slices.Concat(s.PortProblems, s.LimitProblems) {
		add("Problem", plain(problem))
	}
	add("Revision", number(s.Revision))
	if s.job {
		add("Iteration", number(s.Iteration))
		add("Time", plain(elapsed(s.StartedAt, s.EndedAt)))
	}
	if s.Expired {
		add("Results", plain("expired"))
	}
	add("Updated", plain(localTime(s.UpdatedAt)))
	add("Applied by", plain(s.AppliedBy))
	add("Source", plain(s.Source))
	out.Table(nil, rows)
}

// Headline says in one line how a service stands, such as "job pack succeeded: 8 of 8 slots, in 2s".
func (s Service) Headline() []console.Span {
	noun, detail := "service", fmt.Sprintf("%d of %d running", s.Running, s.Desired)
	if s.job {
		noun = "job"
	}
	if s.OnDemand {
		detail = fmt.Sprintf("%d of %s running", s.Running, units.Count(s.Desired, "shard"))
	}
	if s.job || s.State == "succeeded" {
		detail = fmt.Sprintf("%d of %s", s.Succeeded, units.Count(s.Desired, "slot"))
	}
	if s.job && s.State != "succeeded" {
		detail += " succeeded"
	}
	if s.State == "loaded" {
		detail = fmt.Sprintf("%d of %d placed", s.Loaded, s.Desired)
	} else if s.Loaded > 0 {
		detail += fmt.Sprintf(", %d loaded", s.Loaded)
	}
	if s.Failed > s.Blocked {
		detail += fmt.Sprintf(", %d failed", s.Failed-s.Blocked)
	}
	if s.Blocked > 0 {
		detail += fmt.Sprintf(", %d failed upstream", s.Blocked)
	}
	if s.job && s.Running > 0 {
		detail += fmt.Sprintf(", %d running", s.Running)
	}
	if s.job && s.StartedAt != nil && s.EndedAt != nil {
		detail += ", in " + elapsed(s.StartedAt, s.EndedAt)
	}
	if s.State == "scheduled" {
		detail = "its next run is at " + s.nextRun()
		if s.LastRun != "" {
			detail = "its last run " + s.LastRun + ", and the next is at " + s.nextRun()
		}
	}
	subject := console.Plain.Textf("%s %s ", noun, Name(s.Namespace, s.Name))
	return []console.Span{subject, styledState(s.State), plain(": " + detail)}
}

func (s Service) nextRun() string {
	if s.NextRun == nil {
		return ""
	}
	return s.NextRun.Local().Format(time.DateTime + " MST")
}

// Explain prints the headline, and beneath it every reason that adds to it.
func (s Service) Explain(out *console.Stream) {
	out.Line(s.Headline()...)
	// The headline has said that it has failed or is stopped, and with what counts.
	reason := s.Reason
	if s.State == "failed" || s.State == "stopped" {
		reason = explain.WithoutSummary(reason)
		if unrun := s.Desired - s.Succeeded - s.Failed; s.State == "failed" && unrun > 0 {
			out.Linef("  %s reached max_failures and gave up, with %s not run", cmp.Or(s.abandonedBy, "it"),
				units.Count(unrun, "slot"))
		}
	}
	if reason != "" && !slices.ContainsFunc(s.Waits, func(w Wait) bool { return strings.Contains(reason, w.Reason) }) {
		out.Linef("  %s", reason)
	}
	for _, wait := range s.Waits {
		out.Linef("  %s", wait)
	}
}

// ExplainBeforeSlots is Explain for a caller that goes on to list the slots whose tasks have failed.
func (s Service) ExplainBeforeSlots(out *console.Stream) {
	if s.State == "failed" && s.Failed > s.Blocked {
		s.Reason = ""
	}
	s.Explain(out)
}

// OneSlot reports whether a service has a single slot, however many nodes come and go.
func OneSlot(s *messages.ServiceStatus) bool {
	return s.Desired <= 1 && !(&messages.ServiceSpec{Mode: s.Mode}).IsGlobal()
}

// ServiceChange is a service that is not as it was at the last look.
type ServiceChange struct {
	// Change is "added", "changed" or "removed".
	Change string `json:"change"`
	Service
}

// ServiceChanges returns the services that have gone, and then those that have come or changed.
func ServiceChanges(before, now []Service, same func(a, b Service) bool) []ServiceChange {
	unseen := make(map[string]Service, len(before))
	for _, s := range before {
		unseen[s.ID] = s
	}
	var removed, others []ServiceChange
	for _, s := range now {
		if old, known := unseen[s.ID]; !known {
			others = append(others, ServiceChange{"added", s})
		} else if !same(old, s) {
			others = append(others, ServiceChange{"changed", s})
		}
		delete(unseen, s.ID)
	}
	for _, s := range before {
		if _, gone := unseen[s.ID]; gone {
			removed = append(removed, ServiceChange{"removed", s})
		}
	}
	return append(removed, others...)
}

// SameSummary reports whether two statuses agree in all that a line says of them.
func (s Service) SameSummary(other Service) bool { return slices.Equal(s.summary(), other.summary()) }

func (s Service) summary() []console.Span {
	if s.Reason == "" {
		return s.Headline()
	}
	return append(s.Headline(), plain("; "+s.Reason))
}

// Line is a change on one line, after the present time.
func (c ServiceChange) Line() []console.Span {
	at := console.Faint.Text(time.Now().Format(time.DateTime) + " ")
	if c.Change == "removed" {
		// The headline begins with the kind and the name.
		return []console.Span{at, c.Headline()[0], plain(c.Change)}
	}
	return append([]console.Span{at}, c.summary()...)
}
