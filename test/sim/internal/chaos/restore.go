package chaos

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

const restoreFault = "restore of an older backup"

// planBackup keeps the registry as it is at some moment of the fault phase, or before it.
func (c *cluster) planBackup() {
	handle := &registry.Handle{}
	reader := kit.StartTree(c.system, c.world, nil, "backup", func() kit.Actor {
		return registrar.NewReplica(c.store, handle)
	})
	c.until(time.Minute, func() bool { return handle.Snapshot() != nil })
	c.backup = handle.Snapshot()
	c.world.AfterFunc(c.upTo(oneOf(c, time.Second, 10*time.Second, 30*time.Second)), func() {
		if !c.injector.over {
			c.note("a backup is taken")
			c.backup = handle.Snapshot()
		}
		reader.Stop()
	})
}

// restore follows the manual while the last changes are still under way: it ends every server, and starts
// them again on the backup. Then the users apply their files again.
func (c *cluster) restore() {
	c.pass(c.upTo(oneOf(c, time.Second, 10*time.Second)))
	c.result.Faults[restoreFault]++
	c.note("fault: %s, of version %d", restoreFault, c.backup.Version())
	for _, m := range c.servers {
		m.crash(true)
		// A lease from before the restore is waited out by the wall clock.
		m.offset = c.skew
	}
	c.audit.Restored()
	c.store = memory.New()
	if err := c.restoreInto(c.store); err != nil {
		c.audit.Fail(audit.Restores, "the backup cannot be restored: %v", err)
		return
	}
	removed := c.markRemoved()
	c.troubleOneNode()
	c.pass(c.upTo(5 * time.Second))
	for _, m := range c.servers {
		m.start()
	}
	c.election.hold(c)
	c.registerServers()

	for _, name := range names {
		c.apply(name)
	}
	for _, name := range removed {
		c.send("remove a node again", &messages.ChangeNodeRequest{
			RequestId: c.requestID(), Name: name, Verb: messages.NodeVerb_NODE_VERB_REMOVE,
		}, func(message) {})
	}
	if c.oneIn(3) {
		c.pass(c.upTo(nodeTimeout))
		anyServer(c).kill()()
	}
	c.pass(3 * nodeTimeout)
}

func (c *cluster) restoreInto(store *memory.Store) error {
	var file bytes.Buffer
	if err := registrar.WriteBackup(&file, c.backup, nil, c.world.Now()); err != nil {
		return err
	}
	_, backup, err := registrar.ReadBackup(&file)
	if err != nil {
		return err
	}
	return registrar.Restore(context.Background(), store, backup, c.servers[0].Now())
}

// markRemoved returns the nodes that the old cluster had removed. They stay away, and their data is given up.
func (c *cluster) markRemoved() (removed []string) {
	for i := range c.workload.nodesAsked {
		if name := nodeName(i); c.audit.Removed(name) {
			removed = append(removed, name)
			c.audit.GaveUp(name)
			c.audit.Troubled(name)
		}
	}
	for _, m := range c.nodes {
		if slices.Contains(removed, m.name) {
			m.node.left = true
			m.crash(true)
		}
	}
	return removed
}

// troubleOneNode may keep one node away for longer than the servers wait after a restore. It picks a node that the
// backup knows, since the servers cannot wait for any other. It does nothing if a volume has been forgotten since the
// backup: the restore brings that volume back, and only its new node can correct this, so every node must return in
// time.
func (c *cluster) troubleOneNode() {
	m := anyNode(c)
	if m == nil || c.oneIn(2) || c.backup.NodeNamed(m.name) == nil || c.audit.Seen["volumes forgotten"] > 0 {
		return
	}
	c.note("%s is down during the restore", m.name)
	c.world.AfterFunc(c.upTo(3*nodeTimeout), both(m.kill(), c.audit.Troubled(m.name)))
}

// recoverFromRestore checks that nothing keeps waiting because of the restore, and that the cluster can then be
// emptied.
func (c *cluster) recoverFromRestore() {
	c.awaitServices("the restore is still waited for", func(status *messages.ServiceStatus) bool {
		return slices.ContainsFunc(status.Waits, func(wait *messages.Wait) bool {
			return wait.Stage == "restore" || wait.Stage == "starting"
		})
	})
	c.removeLastFirst(names)
	c.awaitServices("it has not been removed", func(*messages.ServiceStatus) bool { return true })
	c.checkLeftovers()
}

// removeLastFirst removes services one after another, since a job stays while a later one takes its outputs.
func (c *cluster) removeLastFirst(names []string) {
	if last := len(names) - 1; last >= 0 {
		remove := &messages.Action{Name: names[last], Verb: messages.Verb_VERB_REMOVE}
		request := &messages.ActRequest{RequestId: c.requestID(), Actions: []*messages.Action{remove}}
		c.send("remove", request, func(message) { c.removeLastFirst(names[:last]) })
	}
}

// awaitServices waits until pending is false for every service.
func (c *cluster) awaitServices(problem string, pending func(*messages.ServiceStatus) bool) {
	for deadline := c.world.Elapsed() + settleTime; c.audit.Violation == nil; c.pass(5 * time.Second) {
		list, _ := c.await("list the services", &messages.ListServicesRequest{}).(*messages.ListServicesResponse)
		at := slices.IndexFunc(list.GetServices(), pending)
		if at < 0 && c.inHand == 0 {
			return
		}
		if c.world.Elapsed() > deadline {
			c.audit.Fail(audit.Convergence, "%v after the restore, %s: %s", settleTime, problem, fmt.Sprint(list))
		}
	}
}
