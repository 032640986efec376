package keeper

import (
	"cmp"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const helloTimeout = 10 * time.Second

// serve reads a connection to its end. Requests take effect in order, and only while theirs is the
// current client, so none of a replaced driver's can follow its successor's welcome.
func (k *keeper) serve(conn *wire.Conn) {
	c, exec := k.greet(conn)
	if exec {
		k.serveExec(conn)
		return
	}
	if c == nil {
		conn.Close()
		k.locked(k.exitIfDone)
		return
	}
	for {
		request := &wire.Request{}
		if conn.Receive(request) != nil {
			break
		}
		k.locked(func() {
			if k.client == c {
				k.handle(c, request)
			}
		})
	}
	c.dismiss(false)
	k.locked(func() {
		if k.client != c {
			return
		}
		k.client = nil
		if c.ephemeral != "" {
			k.ephemeral, k.volumes = c.ephemeral, c.volumes
			k.abort("the run that it belonged to was killed")
		}
		k.exitIfDone()
	})
}

// greet makes a connection the current client, unless it is refused or is for an exec.
func (k *keeper) greet(conn *wire.Conn) (c *client, exec bool) {
	hello := &wire.Hello{}
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout)) // the read fails if this does
	if conn.ReceiveGreeting(hello) != nil {
		return nil, false
	}
	_ = conn.SetReadDeadline(time.Time{})
	welcome := &wire.Welcome{
		Version: wire.Version, Revision: wire.Revision, Instance: k.instance,
		Keeper: &wire.Process{Pid: int64(k.self.PID), Start: k.self.Start},
	}
	if hello.Exec && hello.Version == wire.Version {
		return nil, conn.Send(welcome) == nil
	}
	welcome.Caveat = cgroup.Caveat(k.cgroups())
	k.locked(func() {
		welcome.Busy = k.exiting
		if welcome.Busy || hello.Version != wire.Version {
			return
		}
		if k.client != nil {
			k.client.dismiss(true)
		}
		c = newClient(conn, hello)
		k.client = c
		go c.send(welcome)
		k.restoreLimits()
	})
	if c == nil {
		_ = conn.Send(welcome) // a refusal, whether or not it is heard
	}
	return c, false
}

func (k *keeper) handle(c *client, request *wire.Request) {
	reply := &wire.Reply{Id: request.Id}
	switch kind := request.Kind.(type) {
	case *wire.Request_Run:
		k.run(kind.Run, func() { c.reply(reply) })
		return
	case *wire.Request_Prune:
		k.prune(kind.Prune.Tasks, func(err error) {
			if err != nil {
				reply.Problem = wire.Text(err.Error(), maxReason)
			}
			c.reply(reply)
		})
		return
	case *wire.Request_Attach:
		for _, ref := range kind.Attach.Tasks {
			k.attach(layout.KeyOf(ref), kind.Attach.Instance)
		}
	case *wire.Request_Stop:
		if t := k.held[layout.KeyOf(kind.Stop.Task)]; t != nil {
			k.stop(t, stopOf(kind.Stop))
		}
	case *wire.Request_Renew:
		k.renew(time.Duration(kind.Renew.Until))
	case *wire.Request_Resume:
		c.resume(layout.KeyOf(kind.Resume.Task), kind.Resume.Position)
	case *wire.Request_Forget:
		k.release(kind.Forget.Tasks)
	case *wire.Request_List:
		for key := range k.held {
			reply.Held = append(reply.Held, key.Ref())
		}
	case *wire.Request_Leave:
		c.ephemeral = ""
		reply.Exiting = len(k.held) == 0
		k.exiting = k.exiting || reply.Exiting
	case *wire.Request_Shutdown:
		c.ephemeral = ""
		k.abort("the node was shut down")
	default:
		reply.Problem = "the keeper is too old for this request; drain the node and end the keeper to upgrade it"
	}
	c.reply(reply)
	k.exitIfDone()
}

// run calls answer once the task's status has been sent.
func (k *keeper) run(launch *wire.Launch, answer func()) {
	key := layout.KeyOf(launch.Task)
	t := k.held[key]
	if t != nil {
		k.setOnExpiry(t, launch.OnExpiry)
		if launch.Policy != nil {
			t.policy = *stopOf(launch.Policy)
		}
		if launch.Limits != nil {
			t.limits = limitsOf(launch.Limits)
			k.relimit(t)
		}
	}
	switch {
	case t == nil && launch.Instance == k.instance && k.exiting:
		// The driver will ask the next keeper.
	case t == nil && launch.Instance == k.instance:
		k.enqueue(&task{
			key: key, launch: launch, limits: limitsOf(launch.Limits), policy: policyOf(launch), onStatus: []func(){answer},
		})
	case t != nil && t.status == nil:
		t.onStatus = append(t.onStatus, answer)
	default:
		k.attach(key, launch.Instance)
		answer()
	}
}

// attach sends the status of a task that was given to some instance of the keeper, which may have started it.
func (k *keeper) attach(key layout.Key, instance string) {
	t := k.held[key]
	if t == nil {
		t = &task{key: key}
		k.held[key] = t
		status := lost(key, 0, "the node's keeper was restarted, and cannot tell whether the task ran")
		status.MayStillRun = instance != k.instance && !slices.Contains(k.state.owner.Finished, instance)
		k.publish(t, status)
	} else if t.status != nil {
		k.client.status(t.status)
	}
}

func policyOf(launch *wire.Launch) stop {
	if policy := cmp.Or(launch.Policy, launch.Lifecycle.GetPolicy()); policy != nil {
		return *stopOf(policy)
	}
	return defaultPolicy
}

func stopOf(request *wire.Stop) *stop {
	s := &stop{unix.SignalNum("SIG" + request.Signal), time.Duration(request.GraceNanos), request.State, request.Reason}
	if s.signal == 0 {
		s.signal = syscall.SIGTERM
	}
	if !s.state.Ended() {
		s.state = messages.TaskState_TASK_STATE_STOPPED
	}
	return s
}

// release lets go of those of the tasks that have ended.
func (k *keeper) release(refs []*messages.TaskRef) {
	var released []*messages.TaskRef
	for _, ref := range refs {
		if key := layout.KeyOf(ref); k.held[key] != nil && k.held[key].ended() {
			delete(k.held, key)
			released = append(released, ref)
		}
	}
	if len(released) > 0 {
		k.record(&wire.Record{Kind: &wire.Record_Released{Released: &wire.Tasks{Tasks: released}}})
	}
}

// prune kills the tasks, and removes their files in the background once they have ended.
func (k *keeper) prune(refs []*messages.TaskRef, answer func(error)) {
	var ends []chan struct{}
	for _, ref := range refs {
		if t := k.held[layout.KeyOf(ref)]; t != nil && !t.ended() {
			end := make(chan struct{})
			ends, t.onEnd = append(ends, end), append(t.onEnd, end)
			k.killTask(t, "the task was removed")
		}
	}
	k.prunes++
	go func() {
		for _, end := range ends {
			<-end
		}
		k.locked(func() { k.release(refs) })
		var err error
		k.removers <- struct{}{}
		for _, ref := range refs {
			err = errors.Join(err, k.dir.RemoveTask(layout.KeyOf(ref)))
		}
		<-k.removers
		answer(err)
		k.locked(func() {
			k.prunes--
			k.exitIfDone()
		})
	}()
}
