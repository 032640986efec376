package compose

import (
	"cmp"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
)

// defaultDeadline is the time that Troupe gives a new task to become healthy.
const defaultDeadline = foreign.Duration(5 * time.Minute)

// update needs the service's volumes and its check.
func (v *service) update() {
	const key = "deploy.update_config"
	deploy := cmp.Or(v.from.Deploy, &types.DeployConfig{})
	if v.to.Job {
		v.ignore("deploy", map[string]bool{
			"update_config": deploy.UpdateConfig != nil, "rollback_config": deploy.RollbackConfig != nil,
		})
		return
	}
	given, to := cmp.Or(deploy.UpdateConfig, &types.UpdateConfig{}), &v.to.Update
	to.Order, to.OnFailure = cmp.Or(given.Order, "stop-first"), cmp.Or(given.FailureAction, "pause")
	if to.Order == "start-first" && v.needsVolumeAlone() {
		to.Order = "stop-first"
		v.warn(key+".order", "is stop-first, so that a volume never has a second writer: mount a path to overlap them")
	}
	if given.Parallelism != nil {
		to.Parallelism = new(int(*given.Parallelism))
	}
	if given.Monitor != 0 {
		to.MinHealthy = new(foreign.Duration(given.Monitor))
	}
	if check := v.to.Health; check != nil {
		// Docker has no deadline: it waits for the check's verdict.
		verdict := check.StartPeriod + foreign.Duration(check.Retries)*(check.Interval+check.Timeout)
		if verdict > defaultDeadline {
			to.Deadline = min(verdict, foreign.Unlimited)
		}
	}
	v.pace(key, given)
	if deploy.RollbackConfig != nil {
		v.rollback(deploy.RollbackConfig, given)
	}
}

// rollback honours the settings that are those of an update, since a rollback is one.
func (v *service) rollback(given, update *types.UpdateConfig) {
	const key = "deploy.rollback_config"
	if cmp.Or(given.Order, "stop-first") != v.to.Update.Order {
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
	v.pace(key, given)
}

func (v *service) pace(key string, given *types.UpdateConfig) {
	if given.Delay != 0 {
		v.warn(key+".delay", "is ignored: the next tasks are replaced as soon as the last are healthy")
	}
	if given.MaxFailureRatio != 0 {
		v.warn(key+".max_failure_ratio", "is ignored: the first task that fails brings the failure_action")
	}
}
