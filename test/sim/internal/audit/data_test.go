package audit

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func database(id uint64, machine string) *Process {
	mount := &messages.Mount{Source: &messages.Mount_Volume{Volume: "data"}, Target: "db"}
	return &Process{
		Machine: machine,
		Spec: &messages.ServiceSpec{
			Name: "db", Template: &messages.TaskTemplate{ProcessMounts: []*messages.Mount{mount}},
		},
		Task: &messages.Task{Id: id, Volumes: []*messages.Volume{{Name: "data", EngineName: "copy"}}},
	}
}

func licensed(id uint64, machine string) *Process {
	return &Process{
		Machine: machine,
		Spec:    &messages.ServiceSpec{Name: "solver", Template: &messages.TaskTemplate{}},
		Task:    &messages.Task{Id: id, Grants: []*messages.Grant{{Pool: "licences", Value: "0"}}},
	}
}

func TestHistoriesThatPutDataAtRiskAreFound(t *testing.T) {
	for want, history := range map[string]func(*Audit){
		"": func(a *Audit) {
			a.Running(database(1, "n1"))()
			a.Restored()
			a.Running(database(2, "n1"))
		},
		"the data of volume {data 0} is at {n1 copy}": func(a *Audit) {
			a.Running(database(1, "n1"))()
			a.Restored()
			a.Running(database(2, "n2"))
		},
		"still writes": func(a *Audit) {
			a.Running(database(1, "n1"))
			a.Running(database(2, "n1"))
		},
		"starts without its volume": func(a *Audit) {
			bare := database(1, "n1")
			bare.Task.Volumes = nil
			a.Running(bare)
		},
		"both have 0 of pool licences": func(a *Audit) {
			a.Running(licensed(1, "n1"))
			a.Restored()
			a.Running(licensed(2, "n2"))
		},
	} {
		a := New(Config{Now: func() time.Duration { return time.Second }})
		history(a)
		if found := a.Violation; (found == nil) != (want == "") || found != nil && !strings.Contains(found.Text, want) {
			t.Errorf("got %v, want %q", found, want)
		}
	}
}
