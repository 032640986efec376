package compose

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/source"
)

// dialect says whether a project is for Compose or for Swarm, which read one format with different defaults. Only
// Swarm restarts a service that has no policy, replaces a task that is unhealthy, and discards anonymous volumes.
type dialect int

const (
	// composeFile has no sign of Swarm.
	composeFile dialect = iota
	// maybeStack has signs that fit both. It gets Compose's defaults, and warnings.
	maybeStack
	// likelyStack looks like a stack, but may have been run by Compose. It gets Swarm's defaults, except those that
	// discard data.
	likelyStack
	// swarmStack has a key that Swarm alone acts on, and none that Compose alone does.
	swarmStack
)

var stackName = source.Pattern(`(?i)(^|[-_.])(stack|swarm)[-_.]`)

// detectDialect must run after the services' environments have been read.
func (s *stack) detectDialect(services []*service) dialect {
	_, named := s.keys["name"]
	_, includes := s.keys["include"]
	composeKeys := named || includes || len(s.DisabledServices) > 0 ||
		slices.ContainsFunc(services, (*service).hasComposeKey)
	swarmKeys := slices.ContainsFunc(services, (*service).hasSwarmKey)
	switch {
	case swarmKeys && composeKeys:
		return maybeStack
	case swarmKeys && slices.ContainsFunc(services, (*service).hasKeySwarmIgnores):
		return likelyStack
	case swarmKeys:
		return swarmStack
	case composeKeys || !slices.ContainsFunc(services, (*service).hasCommonDeployKey):
		return composeFile
	case stackName().MatchString(filepath.Base(s.first.Name)):
		return likelyStack
	}
	return maybeStack
}

// hasComposeKey reports whether the service has a key that `docker stack deploy` refuses or drops.
func (v *service) hasComposeKey() bool {
	from := v.from
	_, extends := v.keys["services."+from.Name+".extends"]
	conditional := false
	for _, dependency := range from.DependsOn {
		conditional = conditional || dependency.Condition != types.ServiceConditionStarted
	}
	limited := from.MemLimit != 0 || from.CPUS != 0 || from.PidsLimit != 0
	return extends || conditional || limited ||
		from.ContainerName != "" || from.PullPolicy != "" || from.Scale != nil || len(from.Profiles) > 0
}

// hasKeySwarmIgnores reports whether the service has a key that `docker stack deploy` calls unsupported, but that
// is common in files which serve both.
func (v *service) hasKeySwarmIgnores() bool {
	from := v.from
	return from.Build != nil || from.Restart != "" || len(from.Links) > 0 || from.ShmSize != 0
}

// hasSwarmKey reports whether the service has a key that `docker compose` refuses or drops.
func (v *service) hasSwarmKey() bool {
	if v.templated || v.hasSwarmMode() || v.usesSwarmObject() {
		return true
	}
	deploy := orZero(v.from.Deploy)
	placement := deploy.Placement
	placed := len(placement.Constraints)+len(placement.Preferences) > 0 || placement.MaxReplicas > 0
	return placed || deploy.UpdateConfig != nil || deploy.RollbackConfig != nil ||
		deploy.EndpointMode != "" || len(deploy.Labels) > 0
}

// hasCommonDeployKey reports whether the service has a key that both act on, and that is usual in a stack.
func (v *service) hasCommonDeployKey() bool {
	deploy := orZero(v.from.Deploy)
	return deploy.Mode != "" || deploy.Replicas != nil || deploy.RestartPolicy != nil
}

func (v *service) hasSwarmMode() bool {
	return cmp.Or(orZero(v.from.Deploy).Mode, "replicated") != "replicated"
}

func (v *service) isGlobal() bool { return strings.HasPrefix(orZero(v.from.Deploy).Mode, "global") }

func (v *service) usesSwarmObject() bool {
	for name := range v.from.Networks {
		// A container of Compose can join only an overlay that is attachable.
		if network := v.Networks[name]; network.Driver == "overlay" && !network.Attachable {
			return true
		}
	}
	secret := func(use types.ServiceSecretConfig) bool { return bool(v.Project.Secrets[use.Source].External) }
	config := func(use types.ServiceConfigObjConfig) bool { return bool(v.Configs[use.Source].External) }
	volume := func(use types.ServiceVolumeConfig) bool { return placeholder().MatchString(v.Volumes[use.Source].Name) }
	return slices.ContainsFunc(v.from.Secrets, secret) || slices.ContainsFunc(v.from.Configs, config) ||
		slices.ContainsFunc(v.from.Volumes, volume)
}

// hasSwarmDefaults reports whether the service is restarted and replaced as Swarm would do it.
func (v *service) hasSwarmDefaults() bool { return v.dialect >= likelyStack || v.hasSwarmMode() }
