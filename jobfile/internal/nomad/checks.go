package nomad

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/messages"
)

const (
	healthyDeadline = 5 * time.Minute
	restartGrace    = time.Second
)

// checks gives each workload of the group the first check that is about it. The receiver is the main task.
func (t *task) checks(tasks []*task, together bool) {
	read := func(service block, taskName string) {
		service.skip("name", "tags", "provider", "port")
		t.Warn(service.at, "the service is not registered in Consul or Nomad: "+
			"`troupe endpoints` finds the tasks of %s", t.to.Name)
		for _, check := range service.all("check") {
			subject := t.subjectOf(service, check, taskName, tasks)
			to := subject.to
			if together {
				to = t.to
			}
			subject.check(service, check, to)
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
	port := portOf(service, check)
	taskName = cmp.Or(check.text("task"), taskName)
	i := slices.IndexFunc(tasks, func(other *task) bool {
		if check.word("type") == "script" {
			return other.label == taskName
		}
		return foreign.Find(other.to.Ports, port) != nil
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
	held := foreign.Find(to.Ports, port) != nil
	health := &messages.HealthCheck{}
	health.Interval, health.Timeout = foreign.Duration(b.duration("interval")), foreign.Duration(b.duration("timeout"))
	kind := b.word("type")
	switch {
	case kind == "http" && held && b.word("protocol") != "https":
		health.Probe = &messages.HealthCheck_Http{Http: "/" + strings.TrimPrefix(t.filled(b, "path"), "/")}
		health.Port = port
	case kind == "tcp" && held:
		health.Probe = &messages.HealthCheck_Tcp{Tcp: true}
		health.Port = port
	case kind == "script":
		argv := t.fillAll(b.position("args"), append([]string{b.text("command")}, b.list("args")...))
		health.Probe = &messages.HealthCheck_Command{Command: &messages.Command{Argv: argv}}
	}
	if health.Probe == nil || to.Health != nil || to.IsJob() {
		t.Warn(b.at, "this check is ignored: a service has one, by script, or by http or tcp on a port that it holds")
		return
	}
	// What the check's own check_restart leaves out, or has as zero, comes from the service's.
	own, inherited := b.one("check_restart"), service.one("check_restart")
	health.Retries = cmp.Or(own.count("limit", 0), inherited.count("limit", 0))
	health.StartPeriod = foreign.Duration(cmp.Or(own.duration("grace"), inherited.duration("grace"), restartGrace))
	if health.Retries == 0 {
		health.KeepUnhealthy = true
		health.StartPeriod = cmp.Or(to.Update.Deadline, foreign.Duration(healthyDeadline))
	}
	to.Health = health
}
