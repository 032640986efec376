package compose

import (
	"cmp"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/messages"
)

// defaultDeadline is the time that Troupe gives a new task to become healthy.
const defaultDeadline = 5 * time.Minute

// update must run after the service's volumes and its health check have been set.
func (v *service) update() {
	const key = "deploy.update_config"
	deploy := orZero(v.from.Deploy)
	if v.to.IsJob() {
		v.ignore("deploy", map[string]bool{
			"update_config": deploy.UpdateConfig != nil, "rollback_config": deploy.RollbackConfig != nil,
		})
		return
	}
	given, to := cmp.Or(deploy.UpdateConfig, &types.UpdateConfig{}), v.to.Update
	to.Order = orderOf(given)
	if to.Order == messages.UpdateOrder_UPDATE_ORDER_START_FIRST && v.needsVolumeAlone() {
		to.Order = messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST
		v.warn(key+".order", "is stop-first, so that a volume never has a second writer: mount a path to overlap them")
	}
	to.OnFailure = keys.UpdateFailures[strings.ToLower(cmp.Or(given.FailureAction, "pause"))]
	if to.OnFailure == messages.UpdateFailure_UPDATE_FAILURE_UNSPECIFIED {
		v.refuse(key+".failure_action", "must be continue, pause or rollback, not %q", given.FailureAction)
	}
	if given.Parallelism != nil {
		to.Parallelism = new(foreign.Count(*given.Parallelism))
	}
	to.MinHealthy = foreign.Duration(time.Duration(given.Monitor))
	if check := v.to.Health; check != nil {
		// Docker has no deadline: it waits until the check has passed or has failed for good.
		perCheck := check.Interval.AsDuration() + check.Timeout.AsDuration()
		longest := check.StartPeriod.AsDuration() + time.Duration(check.Retries)*perCheck
		if longest > defaultDeadline {
			to.Deadline = foreign.Duration(min(longest, foreign.Unlimited))
		}
	}
	v.warnOfPacing(key, given)
	if deploy.RollbackConfig != nil {
		v.rollback(deploy.RollbackConfig, given)
	}
}

// orderOf relies on the library, which has refused any other word.
func orderOf(given *types.UpdateConfig) messages.UpdateOrder {
	return keys.UpdateOrders[cmp.Or(given.Order, "stop-first")]
}

// rollback warns of the settings that differ from those of an update, since a rollback is an update.
func (v *service) rollback(given, update *types.UpdateConfig) {
	const key = "deploy.rollback_config"
	if orderOf(given) != v.to.Update.Order {
		v.warn(key+".order", "is ignored: a rollback has the order of an update")
	}
	if *cmp.Or(given.Parallelism, new(uint64(1))) != *cmp.Or(update.Parallelism, new(uint64(1))) {
		v.warn(key+".parallelism", "is ignored: a rollback has the parallelism of an update")
	}
	if given.Monitor != 0 && given.Monitor != update.Monitor {
		v.warn(key+".monitor", "is ignored: a rollback has the monitor of an update")
	}
	if cmp.Or(given.FailureAction, "pause") != "pause" {
		v.warn(key+".failure_action", "is ignored: a rollback that fails pauses")
	}
	v.warnOfPacing(key, given)
}

func (v *service) warnOfPacing(key string, given *types.UpdateConfig) {
	if given.Delay != 0 {
		v.warn(key+".delay", "is ignored: the next tasks are replaced as soon as the last are healthy")
	}
	if given.MaxFailureRatio != 0 {
		v.warn(key+".max_failure_ratio", "is ignored: the first task that fails brings the failure_action")
	}
}
