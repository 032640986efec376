package gateway

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

// Forwarders.

func waitsOf(_ *registry.Snapshot, v *registry.ServiceView, e *plumbing.Explanation, _ int64, now time.Time) []*messages.Wait {
	status := &messages.ServiceStatus{}
	explain.Status(status, v, e, now)
	return status.Waits
}

var whyUnplaced = explain.Task

func detailOf(snapshot *registry.Snapshot, service *registry.ServiceView) string {
	var detail string
	if service.Outcome == messages.ServiceState_SERVICE_STATE_FAILED {
		open := service.OpenSlotCount()
		detail = fmt.Sprintf(": %d of %s failed", service.Failed, units.Count(uint64(open+service.Succeeded+service.Failed), "slot"))
		if open > 0 {
			detail += fmt.Sprintf(", so it gave up (max_failures) with %d not run", open)
		}
	}
	if task := snapshot.FirstFailure(service.Id); task != nil {
		detail += fmt.Sprintf("; slot %d: %s", task.Slot, task.Reason)
	}
	if stopping := service.All.Stopping; stopping > 0 {
		detail += fmt.Sprintf("; %s told to stop and not yet ended, with a grace of %s",
			units.Count(uint64(stopping), "task"), units.Duration(service.Spec.Template.Stop.Grace.AsDuration()))
	}
	return detail
}
