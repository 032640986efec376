package docker

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// permanentErrorf returns an error that is not retried, because it counts as a refusal by the engine.
func permanentErrorf(format string, args ...any) error {
	return &engine.Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

// start returns nil if the container may have started, and otherwise the task's end.
func (t *task) start(launch *driver.Launch, out *output) *result {
	ctx := t.untilStop
	image, _, err := retryWhileAway(ctx, t, func() (engine.Image, error) { return t.ensureImage(ctx, launch, out) })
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
		id, _, err = retryWhileAway(ctx, t, func() (string, error) { return t.create(ctx, &image, launch, out) })
	}
	var offerStreams func()
	if err == nil {
		out.beginTally(ctx, id)
		offerStreams, err = t.attach(ctx, id, launch)
	}
	end := t.recordStart(id, err)
	if end != nil {
		return end
	}
	// Asking again could run it twice. If there is no answer, the container shows what happened.
	err = t.startContainer(id)
	if engine.IsRefusal(err) {
		// An engine that is shutting down refuses too, and is then gone.
		found, inspectErr := t.engine.Inspect(t.ctx, id)
		if !found.State.Running && !engine.IsUnreachable(inspectErr) {
			return failed("cannot start: " + startErrorText(err))
		}
	}
	offerStreams()
	return nil
}

// recordStart saves that a container is about to start. If the task must end here instead, it returns that end.
func (t *task) recordStart(id string, problem error) *result {
	t.taskMu.Lock()
	defer t.taskMu.Unlock()
	switch stop := t.record.Stop; {
	case stop != nil:
		return &result{State: stop.State, Reason: stop.Reason, EndedAt: time.Now().UnixNano()}
	case engine.IsUnreachable(problem):
		return lost(problem.Error())
	case problem != nil:
		return failed("cannot start: " + startErrorText(problem))
	}
	t.record.Container = id
	t.record.Boot = t.store.boot
	if err := t.store.save(t.record); err != nil {
		return failed("cannot start: the node cannot write it down: " + err.Error())
	}
	return nil
}

// create makes the container with all that it needs. It may be repeated.
func (t *task) create(ctx context.Context, image *engine.Image, launch *driver.Launch, out *output) (string, error) {
	info, err := t.engineInfo(ctx)
	if err != nil {
		return "", err
	}
	t.update(func() { t.record.Engine = info.run })
	network, err := t.prepareEngine(ctx, launch.Spec.Namespace)
	if err != nil {
		return "", err
	}
	if network.dnsErr != nil {
		reason, _, _ := strings.Cut(network.dnsErr.Error(), "\n")
		out.notice("this container cannot reach services on other nodes by name: " + reason)
	}
	container, err := t.newContainer(image, launch, network)
	if err != nil {
		return "", err
	}
	setAttachment(container, launch.Spec.Template.Attachment)
	container.HostConfig.Mounts, err = t.prepareMounts(ctx, image, launch)
	if err != nil {
		return "", err
	}
	hasFiles := launch.Spec.Template.HasFiles()
	if hasFiles {
		if err := t.mountTaskDir(container); err != nil {
			return "", err
		}
	}
	name := messages.EngineName(launch.Spec.Namespace, launch.Spec.Name,
		fmt.Sprint(t.key.Slot), fmt.Sprint(t.key.ID), fmt.Sprint(launch.Attempt), t.store.owner)
	created, err := t.engine.Create(ctx, name, container)
	if engine.IsRefusal(err) {
		// An earlier try may have left one of the name, which has not been started.
		if _, inspectErr := t.engine.Inspect(ctx, name); inspectErr == nil {
			if err = t.engine.Remove(ctx, name); err == nil {
				created, err = t.engine.Create(ctx, name, container)
			}
		}
	}
	if err != nil {
		return "", err
	}
	if names := unenforced(info.Info, container.HostConfig.Limits); len(names) > 0 {
		out.notice(plumbing.SomeLimitsNotEnforced + ": " + cannotLimit(names))
	}
	t.reportWarnings(created.Warnings, out)
	if hasFiles {
		if err := t.handOverTaskDir(ctx, created.ID); err != nil {
			return created.ID, err
		}
	}
	return created.ID, t.copyFiles(ctx, created.ID, launch)
}
