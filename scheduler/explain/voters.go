package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// After says how a service under `after` holds another up. It returns nothing for nil.
func After(blocker *registry.Blocker) string {
	if blocker == nil {
		return ""
	}
	other := blocker.Service
	waits := "waits for " + blocker.Name
	switch blocker.Cause {
	case registry.BlockMissing:
		return waits + ", which does not exist"
	case registry.BlockRolledBack:
		return waits + ", which " + rolloutFailure(other.Rollout)
	case registry.BlockTrouble:
		return waits + ", which " + troubleOf(other)
	case registry.BlockLoaded:
		return waits + ", which is loaded and has not been started"
	case registry.BlockIndirect:
		return waits + ", which " + After(blocker.Next)
	}
	switch open := other.OpenSlotCount(); {
	case other.Outcome == messages.ServiceState_SERVICE_STATE_SCHEDULED:
		return "waits for the first run of " + blocker.Name + ", which has a schedule: troupe rerun runs it now"
	case other.Spec.IsJob():
		return fmt.Sprintf("%s to succeed (%d of %d done)", waits, other.Succeeded, allSlots(other))
	case other.Current.Running > open:
		extra := units.Count(int(other.Current.Running-open), "task")
		return waits + ", which still has " + extra + " that it no longer needs or cannot reach"
	case other.Spec.Template.Health != nil:
		return fmt.Sprintf("%s to be healthy (%d of %d pass their check)", waits, other.Current.Healthy, open)
	case other.OnProbation && other.Complete():
		return waits + ", which has just started, to stay up"
	default:
		return fmt.Sprintf("%s to be healthy (%d of %d running)", waits, other.Current.Running, open)
	}
}

// PoolExhausted is the reason to wait for so many values of a pool.
func PoolExhausted(snapshot *registry.Snapshot, name string, need uint64) string {
	pool := snapshot.Pool(name).GetPool()
	size := pool.Size()
	if need > max(size, 1) {
		return fmt.Sprintf("pool %s has only %s, and its gang needs %d at once", name, units.Count(size, "value"), need)
	}
	reason := fmt.Sprintf("pool %s is exhausted: 0 of %d free, and each task needs 1", name, size)
	if need > 1 {
		reason = fmt.Sprintf("pool %s has too few of its %d values free: its gang needs %d at once", name, size, need)
	}
	if removed := slices.DeleteFunc(slices.Collect(snapshot.HeldValues(name)), pool.Has); len(removed) > 0 {
		reason += "; it no longer has " + units.Count(len(removed), "value") +
			" that tasks hold, and those count until the tasks end or are restarted"
	}
	return reason
}

// PoolReserved is the reason to wait while a pool's free values are kept for a gang.
func PoolReserved(pool string, gang *registry.ServiceView) string {
	return fmt.Sprintf("pool %s is kept for %s, a gang that needs %d of its values at once and has waited longer",
		pool, gang.Name, gang.Slots)
}

// poolSmallerThanGang names a pool that a gang claims, and that could never give each of its tasks a value.
func poolSmallerThanGang(service *registry.ServiceView) string {
	for _, pool := range service.Spec.Template.Claims {
		if service.Spec.Gang && service.Snapshot().Pool(pool).GetPool().Size() < service.Slots {
			return pool
		}
	}
	return ""
}

// Ports returns the reason for a service's tasks to wait for their ports, if there is one. If firstOnly is set, it
// does not hold for replacements: a service that waits for a new published port keeps up its tasks.
func Ports(snapshot *registry.Snapshot, service *plumbing.Service) (reason string, firstOnly bool) {
	ports := snapshot.Spec(service).GetTemplate().GetPorts()
	if len(ports) == 0 {
		return "", false
	}
	for _, port := range ports {
		for _, protocol := range []messages.Protocol{messages.Protocol_PROTOCOL_TCP, messages.Protocol_PROTOCOL_UDP} {
			if holder := snapshot.Publisher(port.Number, protocol); holder != nil && holder.Id != service.Id {
				name := relativeName(holder, service.Namespace)
				return fmt.Sprintf("its static port %d is published on every node by %s", port.Number, name), false
			}
		}
	}
	if change, refused := place.PublishPorts(snapshot, service); change != nil && refused == nil {
		return "its published ports are being stored", true
	}
	return PortRefused(snapshot, service), true
}

// PortRefused says why a service cannot have all the ports that it publishes, or returns nothing.
func PortRefused(snapshot *registry.Snapshot, service *plumbing.Service) string {
	_, port := place.PublishPorts(snapshot, service)
	switch {
	case port == nil:
		return ""
	case port.Number == 0:
		return fmt.Sprintf("too few of the %d %s ports from %d to %d are free: give publish a number",
			place.AutomaticPorts, port.Protocol.Text(), messages.FirstAutomaticPort, messages.LastAutomaticPort)
	}
	holder := snapshot.Publisher(port.Number, port.Protocol)
	return fmt.Sprintf("port %s is published by %s", port.Text(), relativeName(holder, service.Namespace))
}

// relativeName is a service's name, with its namespace if that is not the reader's.
func relativeName(service *plumbing.Service, namespace string) string {
	if service.Namespace == namespace {
		return service.Name
	}
	return service.Namespace + "/" + service.Name
}

// MissingSecrets is the reason to wait for secrets of a namespace that do not exist. There must be at least one.
func MissingSecrets(namespace string, names []string) string {
	command := "troupe secret set " + names[0]
	if namespace != messages.DefaultNamespace {
		command += " -n " + namespace
	}
	if len(names) == 1 {
		return "secret " + names[0] + " does not exist: run `" + command + "`"
	}
	return "secrets " + strings.Join(names, ", ") + " do not exist: run `" + command + "`, and so on"
}

// UnreadableSecret is the reason to wait for a secret that the leader cannot decrypt.
func UnreadableSecret(name string, err error) string {
	const remedy = "give it the cluster's secrets.key, or set the secret again"
	return fmt.Sprintf("the leader cannot read secret %s, as %v: %s", name, err, remedy)
}
