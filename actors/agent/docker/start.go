package docker

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// refusef is a failure that trying again would not mend, like the engine's own.
func refusef(format string, args ...any) error {
	return &engine.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// start returns nil if the container may have started, and otherwise the task's end.
func (t *task) start(launch *driver.Launch, out *output) *result {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	go func() {
		select {
		case <-t.stopping:
			cancel()
		case <-ctx.Done():
		}
	}()

	var image engine.Image
	_, err := t.persist(ctx, func() (err error) {
		image, err = t.fetch(ctx, launch, out)
		return err
	})
	if err == nil {
		err = t.awaitImageVolumes(ctx, &image, launch)
	}
	if err == nil {
		select {
		case t.starting <- struct{}{}:
			defer func() { <-t.starting }()
		case <-ctx.Done():
		}
	}
	var id string
	if err == nil {
		_, err = t.persist(ctx, func() (err error) {
			id, err = t.create(ctx, &image, launch, out)
			return err
		})
	}
	if end := t.commit(id, err); end != nil {
		return end
	}
	// Asking again could run it twice. If there is no answer, the container shows what happened.
	if err := t.startWatched(id); engine.Status(err) != 0 {
		// An engine that is shutting down refuses too, and is then gone.
		if found, absent := t.engine.Inspect(t.ctx, id); !found.State.Running && !engine.Unreached(absent) {
			return failed("cannot start: " + plainly(err))
		}
	}
	return nil
}

// commit writes down that a container is about to start, unless the task ends here.
func (t *task) commit(id string, problem error) *result {
	t.guard.Lock()
	defer t.guard.Unlock()
	switch stop := t.record.Stop; {
	case stop != nil:
		return &result{State: stop.State, Reason: stop.Reason, EndedAt: time.Now().UnixNano()}
	case engine.Unreached(problem):
		return lost(problem.Error())
	case problem != nil:
		return failed("cannot start: " + plainly(problem))
	}
	t.record.Container, t.record.Boot = id, t.memory.boot
	if err := t.memory.save(t.record); err != nil {
		return failed("cannot start: the node cannot write it down: " + err.Error())
	}
	return nil
}

// create makes the container with all that it needs. It may be repeated.
func (t *task) create(ctx context.Context, image *engine.Image, launch *driver.Launch, out *output) (string, error) {
	info, run, err := t.engineInfo(ctx)
	if err != nil {
		return "", err
	}
	t.guard.Lock()
	t.record.Engine = run
	t.guard.Unlock()
	network, err := t.prepare(ctx, launch.Spec.Namespace)
	if err != nil {
		return "", err
	}
	if network.unserved != nil {
		reason, _, _ := strings.Cut(network.unserved.Error(), "\n")
		out.notice("this container cannot reach services on other nodes by name: " + reason)
	}
	container, err := t.describe(image, launch, network)
	if err != nil {
		return "", err
	}
	container.HostConfig.Mounts, err = t.provideMounts(ctx, image, launch)
	if err != nil {
		return "", err
	}
	name := messages.EngineName(launch.Spec.Namespace, launch.Spec.Name, fmt.Sprint(t.key.Slot), fmt.Sprint(t.key.ID), fmt.Sprint(launch.Attempt), t.memory.owner)
	created, err := t.engine.Create(ctx, name, container)
	if engine.Status(err) != 0 {
		// An earlier try may have left one of the name, which has not been started.
		if _, absent := t.engine.Inspect(ctx, name); absent == nil {
			if err = t.engine.Remove(ctx, name); err == nil {
				created, err = t.engine.Create(ctx, name, container)
			}
		}
	}
	if err != nil {
		return "", err
	}
	if names := unenforced(info, container.HostConfig.Limits); len(names) > 0 {
		out.notice("some limits are not enforced: " + cannotLimit(names))
	}
	t.passOn(created.Warnings, out)
	return created.ID, t.furnish(ctx, created.ID, launch)
}
