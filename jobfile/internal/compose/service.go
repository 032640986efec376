package compose

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const (
	supportedKeys = `command configs cpus depends_on deploy entrypoint env_file environment expose healthcheck image
		label_file labels mem_limit networks pids_limit ports profiles pull_policy restart scale secrets
		stop_grace_period stop_signal tmpfs user volumes working_dir`
	// essentialKeys are those without which a container would not do its work.
	essentialKeys = `cap_add credential_spec device_cgroup_rules devices gpus ipc models network_mode pid
		post_start pre_start privileged provider runtime use_api_socket volumes_from`
)

var placeholder = source.Pattern(`\{\{\s*([^{}]*\.(?:Service|Node|Task)\.[^{}]*?)\s*\}\}`)

// service is one service on its way to being a workload.
type service struct {
	*stack
	from types.ServiceConfig
	to   *foreign.Workload
	// templated is set if it uses one of Swarm's templates, and numbered if that is its slot's number.
	templated, numbered bool
}

func (s *stack) convert() {
	for name := range s.DisabledServices {
		s.Warn(s.at("services", name, "profiles"),
			"%s is left out: name one of its profiles in --var COMPOSE_PROFILES=A,B to run it", name)
	}
	workloads := map[string]*foreign.Workload{}
	var services []*service
	for _, name := range slices.Sorted(maps.Keys(s.Services)) {
		workloads[name] = foreign.NewWorkload(cmp.Or(s.Namespace, s.Name), name, s.at("services", name))
		v := &service{stack: s, from: s.Services[name], to: workloads[name]}
		v.environment()
		v.noteMounts()
		s.environments[name] = v.to.Env
		services = append(services, v)
	}
	s.dialect = s.detectDialect(services)
	for _, v := range services {
		v.convert()
		s.Workloads = append(s.Workloads, v.to)
	}
	s.keepTogether(workloads)
	s.warnOfGlobalCallers(workloads)
}

func (v *service) position(key string) source.Position { return v.at("services", v.from.Name, key) }

func (v *service) warn(key, format string, args ...any) {
	v.Warn(v.position(key), "%s: %s %s", v.from.Name, key, fmt.Sprintf(format, args...))
}

func (v *service) refuse(key, format string, args ...any) {
	v.Refuse(v.position(key), "%s: %s %s", v.from.Name, key, fmt.Sprintf(format, args...))
}

// ignore warns of each key that is set.
func (v *service) ignore(under string, set map[string]bool) {
	for key, isSet := range set {
		if isSet {
			v.warn(under+"."+key, "is ignored: Troupe has nothing like it")
		}
	}
}

func (v *service) convert() {
	from, to := v.from, v.to
	to.Container = &messages.Container{Image: from.Image}
	to.User = from.User
	to.Workdir = from.WorkingDir
	to.Dir = v.first.Dir
	to.Stop.Signal = from.StopSignal
	if from.StopGracePeriod != nil {
		to.Stop.Grace = foreign.Duration(durationOr(from.StopGracePeriod, time.Millisecond))
	}
	to.Argv = from.Command
	if len(from.Command) == 0 && from.Command != nil && from.Entrypoint == nil {
		v.warn("command", "is empty, so the image's own is used: to run without it, give the entrypoint")
	}
	v.noteOrigins()
	if from.Entrypoint != nil {
		to.Container.Entrypoint = &messages.Command{Argv: from.Entrypoint}
	}
	switch from.PullPolicy {
	case types.PullPolicyAlways:
		to.Container.AlwaysPull = true
	case "", types.PullPolicyMissing, types.PullPolicyIfNotPresent:
	default:
		v.warn("pull_policy", "is ignored: an image is pulled if the node lacks it")
	}
	v.otherKeys()
	v.deploy()
	v.files()
	v.volumes()
	v.health()
	v.update()
	v.ports()
	v.networks()
	v.checkHostNames()
	v.dependencies()
}

func (v *service) dependencies() {
	for name, dependency := range v.from.DependsOn {
		other, runs := v.Services[name]
		if !runs || other.GetScale() == 0 {
			continue
		}
		v.to.After = append(v.to.After, name)
		key := "depends_on." + name
		switch {
		case dependency.Condition == types.ServiceConditionStarted && hasCheck(other):
			v.warn(key, "waits until %s is healthy, and not only until it has started", name)
		case dependency.Condition == types.ServiceConditionHealthy && !hasCheck(other):
			v.warn(key, "waits only until %s has started, since an image's own check is not run: "+
				"give it a healthcheck", name)
		}
		if !dependency.Required {
			v.warn(key+".required", "is ignored: if %s fails, this service does not start", name)
		}
		if dependency.Restart && len(v.from.Links) == 0 {
			v.warn(key+".restart", "is ignored: an update of %s restarts nothing else", name)
		}
	}
	slices.Sort(v.to.After)
}

func (v *service) noteOrigins() {
	for key, origins := range map[string]string{
		"image": "image", "user": "user", "workdir": "working_dir", "env": "environment env_file", "ports": "ports",
		"files": "configs secrets", "volumes": "volumes", "health": "healthcheck", "after": "depends_on",
		"stop": "stop_signal stop_grace_period", "resources": "deploy.resources mem_limit cpus",
		"restart": "deploy.restart_policy restart", "update": "deploy.update_config", "placement": "deploy.placement",
		"replicas": "deploy.replicas scale", "labels": "deploy.labels labels",
	} {
		for origin := range strings.FieldsSeq(origins) {
			v.to.Origins[key] = cmp.Or(v.to.Origins[key], v.keys["services."+v.from.Name+"."+origin])
		}
	}
}

// otherKeys reports every key that nothing here reads, including those that the format gains later.
func (v *service) otherKeys() {
	var keys map[string]json.RawMessage
	text, err := json.Marshal(v.from)
	if err == nil {
		err = json.Unmarshal(text, &keys)
	}
	if err != nil {
		v.Refuse(v.to.At, "%v", err)
	}
	for key := range keys {
		switch {
		case slices.Contains(strings.Fields(supportedKeys), key):
		case key == "network_mode" && v.from.NetworkMode == "bridge":
		case key == "links" && !strings.Contains(strings.Join(v.from.Links, ""), ":"):
		case key == "build" && v.from.Image == "":
			v.refuse(key, "needs an image beside it, since Troupe builds none: build and push one, and name it")
		case key == "build":
			v.warn(key, "is ignored: the nodes must have %s, or be able to pull it", v.from.Image)
		case slices.Contains(strings.Fields(essentialKeys), key):
			v.refuse(key, "is not supported, and the container would not work as meant without it: "+
				"remove it only if the container does not need it")
		default:
			v.warn(key, "is ignored: Troupe has nothing like it")
		}
	}
}

func (v *service) environment() {
	env, given := v.to.Env, map[string]string{}
	for name, value := range v.from.Environment {
		if value != nil {
			given[name] = v.asTyped(name, *value)
		} else if passed, ok := v.lookup(name); ok {
			given[name] = passed
		} else {
			v.warn("environment."+name, "has no value, and is left out: give it one with --var %s=VALUE", name)
		}
	}
	maps.Copy(env, given)
	for _, file := range v.from.EnvFiles {
		if file.Format != "" {
			v.refuse("env_file",
				"has the format %s, which is not supported: put single quotes around its values instead", file.Format)
		}
		maps.Copy(env, v.readEnvFile(v.position("env_file"), file, env, v.Refuse))
		maps.Copy(env, given)
	}
	for name, value := range env {
		env[name] = placeholder().ReplaceAllStringFunc(value, func(text string) string {
			return v.fill("environment."+name, text)
		})
	}
}

// fill returns what one of Swarm's templates stands for.
func (v *service) fill(key, text string) string {
	v.templated = true
	switch placeholder().FindStringSubmatch(text)[1] {
	case ".Task.Slot":
		v.numbered = true
		if v.isGlobal() {
			return "${TROUPE_SLOT}"
		}
		return "${TROUPE_ITEM}"
	case ".Task.ID":
		return "${TROUPE_TASK}"
	case ".Task.Name":
		return "${TROUPE_NAMESPACE}_${TROUPE_SERVICE}." + v.fill(key, "{{.Task.Slot}}") + ".${TROUPE_TASK}"
	case ".Service.Name", ".Service.ID":
		return "${TROUPE_NAMESPACE}_${TROUPE_SERVICE}"
	case ".Node.Hostname", ".Node.ID":
		return "${TROUPE_NODE}"
	}
	v.refuse(key, "has the template %s, for which Troupe has no value", text)
	return text
}

// orZero returns the value of a key that may be missing.
func orZero[T any](given *T) T { return *cmp.Or(given, new(T)) }

func durationOr(given *types.Duration, otherwise time.Duration) time.Duration {
	return cmp.Or(time.Duration(orZero(given)), otherwise)
}

func hasCheck(service types.ServiceConfig) bool {
	check := service.HealthCheck
	return check != nil && !check.Disable && len(check.Test) > 1 && check.Test[0] != "NONE"
}

func (v *service) health() {
	const dockerDefault, dockerRetries = 30 * time.Second, 3
	check := v.from.HealthCheck
	switch {
	case check == nil || check.Disable || len(check.Test) > 0 && check.Test[0] == "NONE":
		return
	case len(check.Test) < 2:
		v.warn("healthcheck", "is ignored without a test: Troupe does not run an image's own")
		return
	case v.to.IsJob():
		v.warn("healthcheck", "is ignored in a job, which is judged by its exit code")
		return
	}
	command := &messages.Command{Argv: check.Test[1:]}
	if check.Test[0] == "CMD-SHELL" {
		command.Shell = strings.Join(check.Test[1:], " ")
	}
	interval := durationOr(check.Interval, dockerDefault)
	v.to.Health = &messages.HealthCheck{
		Probe:    &messages.HealthCheck_Command{Command: command},
		Interval: foreign.Duration(interval),
		Timeout:  foreign.Duration(durationOr(check.Timeout, dockerDefault)),
		// Docker's first check comes after one interval, and Troupe's at once.
		StartPeriod:   foreign.Duration(max(durationOr(check.StartPeriod, 0), interval)),
		Retries:       cmp.Or(foreign.Count(orZero(check.Retries)), dockerRetries),
		KeepUnhealthy: !v.hasSwarmDefaults(),
	}
	v.ignore("healthcheck", map[string]bool{"start_interval": check.StartInterval != nil})
}
