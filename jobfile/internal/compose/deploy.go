package compose

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const (
	maxNumbered       = 10_000
	swarmRestartDelay = 5 * time.Second
)

var constraintParts = source.Pattern(`^\s*([\w./-]+)\s*(==|!=)\s*(.*?)\s*$`)

func (v *service) deploy() {
	deploy, to := orZero(v.from.Deploy), v.to
	if !slices.Contains([]string{"", "replicated", "global", "replicated-job", "global-job"}, deploy.Mode) {
		v.refuse("deploy.mode", "is %q, and must be replicated, global, replicated-job or global-job", deploy.Mode)
	}
	job := strings.HasSuffix(deploy.Mode, "-job")
	for _, other := range v.Services {
		job = job || other.DependsOn[to.Name].Condition == types.ServiceConditionCompletedSuccessfully
	}
	to.SetMode(job, v.isGlobal())
	count := v.from.GetScale()
	switch {
	case !v.numbered || to.IsGlobal() || count == 0:
		to.SetCount(foreign.Count(uint64(count)))
	case count > maxNumbered:
		v.refuse("deploy.replicas", "can be at most %d with {{.Task.Slot}}", maxNumbered)
	default:
		// Swarm counts from 1, and Troupe's slots from 0.
		for slot := range count {
			to.SetItems(append(to.Items, strconv.Itoa(slot+1)))
		}
	}
	for _, labels := range []types.Labels{v.from.Labels, deploy.Labels} {
		for name, value := range labels {
			to.Labels[name] = v.asTyped(name, value)
		}
	}
	if len(to.Labels) > 0 {
		key := "labels"
		if len(deploy.Labels) > 0 {
			key = "deploy.labels"
		}
		v.warn(key, "are kept with the service, but programs that look for them in Docker will not find them")
	}
	v.ignore("deploy", map[string]bool{"endpoint_mode": deploy.EndpointMode == "dnsrr"})
	v.resources(deploy.Resources)
	v.restart(deploy.RestartPolicy)
	v.placement(deploy.Placement)
}

func (v *service) resources(given types.Resources) {
	limits, reserved := orZero(given.Limits), orZero(given.Reservations)
	to := v.to.Resources
	to.CpuMillis = int64(math.Round(float64(cmp.Or(float32(limits.NanoCPUs), v.from.CPUS)) * 1000))
	to.MemoryBytes = int64(cmp.Or(limits.MemoryBytes, v.from.MemLimit))
	to.Processes = foreign.Count(uint64(max(0, cmp.Or(limits.Pids, v.from.PidsLimit))))
	if reserved.NanoCPUs != 0 && reserved.NanoCPUs != limits.NanoCPUs ||
		reserved.MemoryBytes != 0 && reserved.MemoryBytes != limits.MemoryBytes {
		v.warn("deploy.resources.reservations", "of CPU and memory are ignored: Troupe reserves what the limits say")
	}
	for _, device := range reserved.Devices {
		if !slices.Contains(device.Capabilities, "gpu") {
			v.refuse("deploy.resources.reservations.devices", "can only be GPUs")
		} else if device.Count < 1 {
			v.warn("deploy.resources.reservations.devices",
				"has no count: Troupe chooses %d of a node's GPUs", max(1, len(device.IDs)))
		}
		to.DeviceMillis["gpu"] += int64(max(1, int(device.Count), len(device.IDs))) * messages.WholeDevice
	}
	for _, generic := range reserved.GenericResources {
		if spec := generic.DiscreteResourceSpec; spec != nil {
			kind := strings.ToLower(spec.Kind)
			if kind == "nvidia-gpu" {
				kind = "gpu"
			}
			to.DeviceMillis[kind] += spec.Value * messages.WholeDevice
		}
	}
}

func (v *service) restart(policy *types.RestartPolicy) {
	to := v.to.Restart
	word, limit, _ := strings.Cut(v.from.Restart, ":")
	retries, _ := strconv.ParseUint(limit, 10, 32)
	if policy != nil {
		word = cmp.Or(policy.Condition, "any")
		retries = *cmp.Or(policy.MaxAttempts, &retries)
	}
	if word == "" && v.hasSwarmDefaults() {
		word = "any"
	} else if word == "" && v.dialect == maybeStack && !v.to.IsJob() {
		v.Warn(v.to.At, "%s is not restarted when it ends, as under Compose: if this file is for Swarm, "+
			"add restart: always", v.from.Name)
	}
	switch word {
	case "", "no", "none", "false":
		to.Condition = messages.RestartCondition_RESTART_CONDITION_NONE
		return
	case "on-failure":
		to.Condition = messages.RestartCondition_RESTART_CONDITION_ON_FAILURE
	case "any", "always", "unless-stopped":
	default:
		v.refuse("restart", "cannot be %q: "+
			"use no, always, unless-stopped or on-failure, or in a restart_policy none, any or on-failure", word)
	}
	given := orZero(policy)
	to.Window = foreign.Duration(durationOr(given.Window, 0))
	v.to.SetDelay(durationOr(given.Delay, 0))
	if v.hasSwarmDefaults() && given.Delay == nil {
		v.to.SetDelay(swarmRestartDelay)
	}
	if retries > 0 {
		to.MaxAttempts = new(foreign.Count(retries + 1))
	} else if v.to.IsJob() {
		to.MaxAttempts = new(uint32(0))
	}
}

// nodeKey returns Troupe's name for something that Swarm knows of a node.
func nodeKey(key string) (string, bool) {
	for _, prefix := range []string{"node.labels.", "engine.labels.", "node.platform."} {
		if label, ok := strings.CutPrefix(key, prefix); ok {
			return "labels." + label, true
		}
	}
	names := map[string]string{"node.hostname": "node.name", "node.id": "node.name", "node.role": "labels.role"}
	name, ok := names[strings.ToLower(key)]
	return name, ok
}

func (v *service) placement(given types.Placement) {
	to := v.to.Placement
	for _, text := range given.Constraints {
		v.constrain(text)
	}
	for _, preference := range given.Preferences {
		if key, ok := nodeKey(preference.Spread); ok && to.Spread == "" {
			to.Spread = key
		} else {
			v.warn("deploy.placement.preferences",
				"over %s are ignored: Troupe spreads over one label", preference.Spread)
		}
	}
	if given.MaxReplicas == 1 {
		to.Conflicts = []string{v.to.Name}
	} else if given.MaxReplicas > 1 {
		v.warn("deploy.placement.max_replicas_per_node",
			"is honoured only as 1: tasks are spread evenly, with no limit")
	}
}

func (v *service) constrain(text string) {
	const where = "deploy.placement.constraints"
	parts := constraintParts().FindStringSubmatch(text)
	if parts == nil {
		v.refuse(where, "has %q, which is neither KEY == VALUE nor KEY != VALUE", text)
		return
	}
	key, known := nodeKey(parts[1])
	equal, value := parts[2] == "==", parts[3]
	switch {
	case !known:
		v.refuse(where, "tests %s, which Troupe does not know: use node.labels.NAME", parts[1])
	case parts[1] == "node.platform.os" && equal == strings.EqualFold(value, "linux"):
		// Troupe runs only Linux containers.
		return
	case strings.EqualFold(parts[1], "node.role"):
		// Exclude the other role, so that a node without the label passes, and a stack runs on a new cluster.
		excluded := "manager"
		if equal == strings.EqualFold(value, "manager") {
			excluded = "worker"
		}
		equal, value = false, excluded
	case parts[1] == "node.id" || strings.HasPrefix(parts[1], "node.platform."):
		v.warn(where, "tests %s, which is taken as %s: see that the nodes have it", parts[1], key)
	}
	v.to.Constrain(key, equal, value)
}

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
