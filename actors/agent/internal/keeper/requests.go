package keeper

import (
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const helloTimeout = 10 * time.Second

// serve reads a connection to its end. Requests take effect in order, and only while their client is the current one.
// So no request of a client that was replaced takes effect after the new client has been welcomed.
func (k *keeper) serve(conn *wire.Conn) {
	c, isExec := k.greet(conn)
	if isExec {
		_ = conn.Send(k.runExec(conn)) // the client may have gone
		conn.Close()
		return
	}
	if c == nil {
		conn.Close()
		k.locked(k.exitIfDone)
		return
	}
	for {
		request := &wire.Request{}
		if err := conn.Receive(request); err != nil {
			break
		}
		k.locked(func() {
			if k.client == c {
				k.handle(c, request)
			}
		})
	}
	c.close(false)
	k.locked(func() {
		if k.client != c {
			return
		}
		k.client = nil
		if c.ephemeral != "" {
			k.ephemeral, k.volumes = c.ephemeral, c.volumes
			k.killAllAndExit("the run that it belonged to was killed")
		}
		k.exitIfDone()
	})
}

// greet makes a connection the current client, unless it is refused or is for an exec.
func (k *keeper) greet(conn *wire.Conn) (c *clientConn, isExec bool) {
	hello := &wire.Hello{}
	if err := conn.ReceiveGreeting(hello, time.Now().Add(helloTimeout)); err != nil {
		return nil, false
	}
	welcome := &wire.Welcome{Version: wire.Version, Revision: wire.Revision, Instance: k.instance, Keeper: k.identity()}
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
			k.client.close(true)
		}
		c = newClientConn(conn, hello)
		k.client = c
		k.configureOutput(c, hello)
		go c.sendLoop(welcome)
		k.restoreLimits()
	})
	if c == nil {
		_ = conn.Send(welcome) // this is a refusal, and it does not matter whether it arrives
	}
	return c, false
}

func (k *keeper) handle(c *clientConn, request *wire.Request) {
	reply := &wire.Reply{Id: request.Id}
	answerRemoval := func(err error) {
		if err != nil {
			reply.Problem = wire.Text(err.Error(), wire.MaxText)
		}
		c.sendReply(reply, true)
	}
	switch kind := request.Kind.(type) {
	case *wire.Request_Run:
		k.run(kind.Run, func(urgent bool) { c.sendReply(reply, urgent) })
		return
	case *wire.Request_Prune:
		k.prune(kind.Prune.Tasks, answerRemoval)
		return
	case *wire.Request_Expire:
		k.expireOutput(kind.Expire, answerRemoval)
		return
	case *wire.Request_Release:
		k.releaseOutput(kind.Release, answerRemoval)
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
	case *wire.Request_Forget:
		k.forget(kind.Forget.Tasks)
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
		k.killAllAndExit("the node was shut down")
	default:
		reply.Problem = "the keeper is too old for this request; drain the node and end the keeper to upgrade it"
	}
	c.sendReply(reply, true)
	k.exitIfDone()
}

// run starts a task, or updates one that is held. It calls answer once the task's status has been sent.
func (k *keeper) run(launch *wire.Launch, answer func(urgent bool)) {
	key := layout.KeyOf(launch.Task)
	t := k.held[key]
	if t != nil {
		k.setOnExpiry(t, launch.OnExpiry)
		if launch.Policy != nil {
			t.policy = policyOf(launch)
		}
		if launch.Limits != nil {
			t.limits = limitsOf(launch.Limits)
			k.applyLimits(t)
		}
	}
	switch {
	case t == nil && launch.Instance == k.instance && k.exiting:
		// The client will ask the next keeper.
	case t == nil && launch.Instance == k.instance:
		k.enqueue(&task{key: key, launch: launch, onStatus: []func(bool){answer}})
	case t != nil && t.status == nil:
		t.onStatus = append(t.onStatus, answer)
	default:
		k.attach(key, launch.Instance)
		answer(true)
	}
}

// attach sends the status of a task that was given to the named keeper. One that is not held here becomes lost.
func (k *keeper) attach(key layout.Key, instance string) {
	t := k.held[key]
	if t == nil {
		t = &task{key: key}
		k.held[key] = t
		status := lostStatus(key, 0, "the node's keeper was restarted, and cannot tell whether the task ran")
		status.MayStillRun = instance != k.instance && !slices.Contains(k.state.owner.Finished, instance)
		k.publish(t, status)
	} else if t.status != nil {
		k.client.sendStatus(t.status, true)
	}
}

// forget stops holding those of the tasks that have ended.
func (k *keeper) forget(refs []*messages.TaskRef) {
	var released []*messages.TaskRef
	for _, ref := range refs {
		if t := k.held[layout.KeyOf(ref)]; t != nil && t.ended() {
			delete(k.held, t.key)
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
			ends = append(ends, t.done)
			k.killTask(t, "the task was removed")
		}
	}
	k.removeInBackground(func() (err error) {
		for _, end := range ends {
			<-end
		}
		k.locked(func() { k.forget(refs) })
		k.removers <- struct{}{}
		defer func() { <-k.removers }()
		for _, ref := range refs {
			err = errors.Join(err, k.dir.RemoveTask(layout.KeyOf(ref)))
		}
		return err
	}, answer)
}
