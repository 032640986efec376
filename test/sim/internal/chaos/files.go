package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// drawFiles may give a service inputs, and a job outputs. The inputs have no tree, since the servers have no blobs
// to check it against.
func (c *cluster) drawFiles(spec *messages.ServiceSpec) {
	if c.uses("inputs") {
		spec.Template.Inputs = []*messages.Input{{Path: "work.sh"}}
	}
	if spec.IsJob() && c.uses("outputs") {
		spec.Template.Outputs = []string{"*.out"}
	}
}

func (c *cluster) newDirectories() *fakedriver.Directories {
	return fakedriver.NewDirectories(func(format string, args ...any) { c.audit.Fail(audit.Files, format, args...) })
}

// newStager returns one whose transfers take time, and meet the faults of the machine's storage.
func (p *process) newStager() driver.Stager {
	transfer := func(ctx context.Context, arrive func()) error {
		if !p.injector.over && !p.world.Sleep(p.upTo(oneOf(p.cluster, 0, 0, 100*time.Millisecond, time.Second))) {
			return context.Canceled
		}
		err := store{process: p}.call(ctx, func(context.Context) error {
			arrive()
			return nil
		})
		if p.Dead {
			return context.Canceled
		} else if errors.Is(err, errInjected) {
			p.audit.Seen["transfers that failed"]++
		}
		return err
	}
	fetch := func(ctx context.Context, _ uint64) error {
		if !p.injector.over && p.oneIn(50) {
			return &driver.StagingFailure{Err: errInjected}
		}
		return transfer(ctx, func() {})
	}
	return p.node.directories.NewStager(fetch, func(ctx context.Context, task uint64) error {
		return transfer(ctx, func() { p.audit.OutputsStored(task, fakedriver.OutputsOf(task)) })
	})
}
