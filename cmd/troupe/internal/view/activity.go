package view

import (
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Event is a line in the cluster's history.
type Event struct {
	ID        string    `json:"id"`
	At        time.Time `json:"at"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Message   string    `json:"message"`
}

// NewEvent converts an event.
func NewEvent(e *messages.Event) Event {
	return Event{ID: id(e.Id), At: time.Unix(0, e.At).UTC(), Kind: e.Kind, Namespace: e.Namespace, Name: e.Name, Message: e.Message}
}

// EventColumns is the table of events.
var EventColumns = []Column[Event]{
	{"TIME", func(e Event) console.Span { return console.Faint.Text(e.At.Local().Format(time.DateTime)) }},
	{"KIND", func(e Event) console.Span { return plain(e.Kind) }},
	{"NAME", func(e Event) console.Span { return plain(Name(e.Namespace, e.Name)) }},
	{"MESSAGE", func(e Event) console.Span { return plain(e.Message) }},
}

// Line is the event outside a table, for when later events cannot be measured beforehand.
func (e Event) Line() []console.Span {
	return []console.Span{
		EventColumns[0].Cell(e),
		console.Plain.Textf("  %-17s  %-12s  %s", e.Kind, Name(e.Namespace, e.Name), e.Message),
	}
}

// Changes prints what a write did, one line for each service or pool.
func Changes(out *console.Stream, changes []*messages.Change) {
	for _, change := range changes {
		out.Linef("%s %s %s", change.Kind, Name(change.Namespace, change.Name), change.Action)
	}
}

// Queues describes the leader's work.
type Queues struct {
	BallotsWaiting      uint64  `json:"ballots_waiting"`
	ServicesQueued      uint64  `json:"services_queued"`
	ServicesPlanning    uint64  `json:"services_planning"`
	ServicesParked      uint64  `json:"services_parked"`
	PlansQueued         uint64  `json:"plans_queued"`
	PlansInFlight       uint64  `json:"plans_in_flight"`
	PlansJudged         uint64  `json:"plans_judged"`
	PlansPipelined      uint64  `json:"plans_pipelined"`
	PlacementsCommitted uint64  `json:"placements_committed"`
	PlacementsRefused   uint64  `json:"placements_refused"`
	PlanWaitSeconds     float64 `json:"plan_wait_seconds"`
}

// NewQueues converts the statistics.
func NewQueues(q *messages.Queues) Queues {
	return Queues{
		BallotsWaiting: q.GetBallotsWaiting(),
		ServicesQueued: q.GetServicesQueued(), ServicesPlanning: q.GetServicesPlanning(), ServicesParked: q.GetServicesParked(),
		PlansQueued: q.GetPlansQueued(), PlansInFlight: q.GetPlansInFlight(),
		PlansJudged: q.GetPlansJudged(), PlansPipelined: q.GetPlansPipelined(),
		PlacementsCommitted: q.GetPlacementsCommitted(), PlacementsRefused: q.GetPlacementsRefused(),
		PlanWaitSeconds: q.GetPlanWait().AsDuration().Seconds(),
	}
}

// Describe prints the statistics.
func (q Queues) Describe(out *console.Stream) {
	wait := time.Duration(q.PlanWaitSeconds * float64(time.Second) / float64(max(q.PlansJudged, 1)))
	out.Table(nil, [][]console.Span{
		{console.Bold.Text("Ballots"), console.Plain.Textf("%d waiting", q.BallotsWaiting)},
		{console.Bold.Text("Services"), console.Plain.Textf("%d queued, %d planning, %d parked",
			q.ServicesQueued, q.ServicesPlanning, q.ServicesParked)},
		{console.Bold.Text("Plans"), console.Plain.Textf("%d queued, %d in flight, %d judged, %d pipelined, mean wait %s",
			q.PlansQueued, q.PlansInFlight, q.PlansJudged, q.PlansPipelined, units.Duration(wait))},
		{console.Bold.Text("Placements"), console.Plain.Textf("%d committed, %d refused", q.PlacementsCommitted, q.PlacementsRefused)},
	})
}
