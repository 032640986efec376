package chaos

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

const (
	// copyWatch is how often a copy is inspected. A copy that has kept a link for copyTenure has taken over the node.
	copyWatch  = 250 * time.Millisecond
	copyTenure = 1500 * time.Millisecond
)

// copyAgent starts an agent on a copy of a node's journal, with drivers of its own. It may restart the original.
//
// A copy may rightly get a node that is idle or has been away for long. The checkers know one machine for each node,
// so it is switched off as soon as it has, or starts a task.
func (m *machine) copyAgent() func() {
	if m.node.copied {
		return nil
	}
	duplicate := m.newMachine(m.name)
	duplicate.peer = m.peer
	duplicate.node = &node{resources: m.node.resources, labels: m.node.labels, journal: m.copyJournal(), isCopy: true}
	duplicate.node.directories = m.newDirectories()
	m.node.copied = true
	over := m.audit.Copied(m.name)
	switchOff := func() {
		if duplicate.process != nil {
			duplicate.countCopy()
			duplicate.crash(true)
			over()
			m.node.copied = false
		}
	}
	for range m.node.drivers {
		d := fakedriver.New(duplicate, func(launch driver.Launch) func(string, *driver.Stop) {
			m.audit.StartedOnCopy(launch.Task.Id)
			switchOff()
			return func(string, *driver.Stop) {}
		})
		d.Name = "copy-"
		duplicate.node.drivers = append(duplicate.node.drivers, d)
	}
	duplicate.start()
	duplicate.watchCopy(nil, 0, switchOff)

	if m.oneIn(3) {
		return switchOff
	}
	m.world.AfterFunc(m.upTo(oneOf(m.cluster, 0, time.Second, 6*time.Second)), func() {
		if duplicate.process != nil {
			m.world.AfterFunc(m.upTo(4*time.Second), both(m.kill(), m.audit.Troubled(m.name)))
		}
	})
	return switchOff
}

func (m *machine) watchCopy(last *end, tenure time.Duration, switchOff func()) {
	if m.process == nil {
		return
	}
	var open *end
	if at := slices.IndexFunc(m.process.links.Ends, func(e *end) bool { return !e.Closed() }); at >= 0 {
		open = m.process.links.Ends[at]
	}
	tenure += copyWatch
	if open == nil || open != last {
		tenure = 0
	}
	if tenure >= copyTenure {
		switchOff()
		return
	}
	m.world.AfterFunc(copyWatch, func() { m.watchCopy(open, tenure, switchOff) })
}

// countCopy notes what has become of a copy.
func (m *machine) countCopy() {
	if m.node.held() > 0 {
		m.audit.Seen["copies let in"]++
	}
	if err := m.node.agent.Ready(cancelled()); err != nil && strings.Contains(err.Error(), "refused for good") {
		m.audit.Seen["copies refused for good"]++
	}
}

func (m *machine) copyJournal() *memory.Store {
	journal, err := fakedriver.CopyJournal(context.Background(), m.node.journal)
	if err != nil {
		m.audit.Fail(audit.ProductError, "the journal of %s cannot be copied: %v", m.name, err)
	}
	return journal
}
