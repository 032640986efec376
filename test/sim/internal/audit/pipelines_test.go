package audit

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// twoStages is a pipeline of one item, in which the first job has succeeded and the second has a new task.
type twoStages struct {
	*Audit
	first, second *service
	task          *task
}

func newTwoStages() *twoStages {
	stage := func(record *plumbing.Service, inputs ...*messages.Input) *service {
		return &service{
			record: record, slots: map[uint64]*slot{}, results: map[uint64]*messages.SlotResult{},
			spec: &messages.ServiceSpec{Mode: messages.Mode_MODE_JOB, Itemised: true, Template: &messages.TaskTemplate{Inputs: inputs}},
		}
	}
	p := &twoStages{Audit: New(Config{Now: func() time.Duration { return time.Second }})}
	p.first = stage(&plumbing.Service{Id: 1, Name: "first"})
	p.second = stage(&plumbing.Service{Id: 2, Name: "second", ItemsFrom: 1}, &messages.Input{Job: "first"})
	p.services, p.first.items = []*service{p.first, p.second}, []string{"x"}
	p.succeed(&task{service: p.first, record: &messages.Task{Id: 1}, outputs: []byte("made")})
	p.task = &task{service: p.second, spec: p.second.spec, record: &messages.Task{
		Id: 2, Inputs: []*messages.TaskInput{{Directory: "first", Tree: []byte("made")}},
	}}
	return p
}

// succeed records a success both in the audit's account and as the registry would.
func (p *twoStages) succeed(t *task) {
	t.record.State = succeeded
	p.checkSources(t)
	account := t.service.slot(0)
	account.succeeded, account.task = true, t
	t.service.progress = &plumbing.ProgressPage{Succeeded: []uint64{1}}
	t.service.results[0] = &messages.SlotResult{Task: t.record.Id, Result: &messages.TaskResult{Files: t.outputs}}
	p.reopenSlots(nil)
}

func (p *twoStages) rerunFirst() {
	p.first.progress, p.first.results[0] = nil, nil
	p.reopenSlots(&plumbing.Objects{Events: []*messages.Event{{Kind: "job.rerun", Name: "first"}}})
}

func TestWorkOnStaleInputsIsAViolation(t *testing.T) {
	create := func(p *twoStages) { p.checkInputs(p.task) }
	finish := func(p *twoStages) { p.succeed(p.task) }
	rerun := (*twoStages).rerunFirst
	swapInput := func(p *twoStages) { p.task.record.Inputs[0].Tree = []byte("other") }
	dropResult := func(p *twoStages) { delete(p.first.results, 0) }
	for want, history := range map[string][]func(*twoStages){
		"":                                 {create, finish},
		"stays succeeded":                  {create, finish, rerun},
		"has succeeded on":                 {create, rerun, finish},
		"before all that it needs":         {rerun, create},
		"which is not what first has made": {swapInput, create},
		"its result is <nil>":              {dropResult},
	} {
		p := newTwoStages()
		for _, step := range history {
			step(p)
		}
		p.checkResults(p.first)
		p.checkResults(p.second)
		if got := p.Violation; (got == nil) != (want == "") || got != nil && !strings.Contains(got.Text, want) {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}
