package nomad

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

const (
	healthyDeadline = foreign.Duration(5 * time.Minute)
	restartGrace    = foreign.Duration(time.Second)
)

// checks gives each workload of the group the first check that is about it. The receiver is the main task.
func (t *task) checks(tasks []*task, together bool) {
	read := func(service block, taskName string) {
		service.skip("name", "tags", "provider", "port")
		t.Warn(service.at, "the service is not registered in Consul or Nomad: "+
			"`troupe endpoints` finds the tasks of %s", t.to.Name)
		for _, check := range service.all("check") {
			subject := t.subjectOf(service, check, taskName, tasks)
			if together {
				subject.check(service, check, t.to)
			} else {
				subject.check(service, check, subject.to)
			}
		}
	}
	for _, service := range t.group.all("service") {
		read(service, service.text("task"))
	}
	for _, each := range tasks {
		for _, service := range each.all("service") {
			read(service, each.label)
		}
	}
}

// subjectOf returns the task that holds a check's port, or in which its script runs.
func (t *task) subjectOf(service, check block, taskName string, tasks []*task) *task {
	port, taskName := portOf(service, check), cmp.Or(check.text("task"), taskName)
	i := slices.IndexFunc(tasks, func(other *task) bool {
		if check.word("type") == "script" {
			return other.label == taskName
		}
		_, holds := other.to.Ports[port]
		return holds
	})
	if i < 0 {
		return t
	}
	return tasks[i]
}

func portOf(service, check block) string { return cmp.Or(check.text("port"), service.text("port")) }

// check gives a workload a check of this task.
func (t *task) check(service, b block, to *foreign.Workload) {
	b.skip("name")
	port := portOf(service, b)
	_, held := to.Ports[port]
	health := &foreign.Health{Interval: b.duration("interval"), Timeout: b.duration("timeout")}
	switch kind := b.word("type"); {
	case kind == "http" && held && b.word("protocol") != "https":
		health.HTTP, health.Port = "/"+strings.TrimPrefix(t.fill(b.place("path"), b.text("path")), "/"), port
	case kind == "tcp" && held:
		health.TCP = port
	case kind == "script":
		argv := append([]string{b.text("command")}, b.list("args")...)
		health.Command = &foreign.Command{Argv: t.fillAll(b.place("args"), argv)}
	default:
		health = nil
	}
	if health == nil || to.Health != nil || to.Job {
		t.Warn(b.at, "this check is ignored: a service has one, by script, or by http or tcp on a port that it holds")
		return
	}
	// What the check's own check_restart leaves out, or has as zero, comes from the service's.
	own, inherited := b.one("check_restart"), service.one("check_restart")
	health.Retries = cmp.Or(own.number("limit", 0), inherited.number("limit", 0))
	health.StartPeriod = cmp.Or(own.duration("grace"), inherited.duration("grace"), restartGrace)
	if health.Retries == 0 {
		health.OnFailure, health.StartPeriod = "keep", cmp.Or(to.Update.Deadline, healthyDeadline)
	}
	to.Health = health
}
