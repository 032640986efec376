package jobfile

import (
	"cmp"
	"maps"
	"strings"

	"github.com/troupe/troupe/messages"
)

var (
	refusedInBoth = reasons(map[string][]string{
		"belongs under resources":        {"cpu", "memory", "devices", "processes"},
		"belongs under restart":          {"condition", "delay", "max_delay", "max_attempts", "window", "fatal_exit_codes"},
		"belongs under stop":             {"signal", "grace", "drain"},
		"belongs under placement":        {"avoid", "conflicts", "constraints", "node", "replaces", "spread", "strategy", "with"},
		"belongs at the top of the file": {"namespace", "pools", "services", "jobs"},
	})
	refusedInService = refusing(map[string][]string{
		"is only for jobs: use replicas, or move this under jobs": {"completions"},
		"is only for jobs: remove it, or move this under jobs":    {"concurrency", "max_failures", "timeout", "schedule", "timezone", "overlap"},
	})
	refusedInJob = refusing(map[string][]string{
		"is only for services: use completions, or move this under services": {"replicas"},
		"is only for services: remove it, or move this under services":       {"health", "update"},
	})
)

var (
	disconnects = map[string]bool{"keep": false, "stop": true}
	conditions  = map[string]messages.RestartCondition{
		"any":        messages.RestartCondition_RESTART_CONDITION_ANY,
		"on-failure": messages.RestartCondition_RESTART_CONDITION_ON_FAILURE,
		"none":       messages.RestartCondition_RESTART_CONDITION_NONE,
	}
)

func refusing(keysByReason map[string][]string) map[string]string {
	refused := reasons(keysByReason)
	maps.Copy(refused, refusedInBoth)
	return refused
}

func (r *reader) readService(d declaration, namespace string, from source) error {
	template := &messages.TaskTemplate{SourceDir: from.dir}
	spec := &messages.ServiceSpec{Namespace: namespace, Name: d.name, Template: template}
	declared := &messages.ServiceDeclaration{Spec: spec, Source: from.path}
	if d.noun == "job" {
		spec.Mode = messages.Mode_MODE_JOB
	} else {
		spec.Mode = messages.Mode_MODE_REPLICATED
	}
	layout := serviceSchema(spec)
	layout.keys["files"] = into(&template.Files, func(f field) ([]*messages.File, error) { return readFiles(f, from) })
	layout.keys["each"] = func(f field) (err error) {
		spec.Itemised = true
		declared.Items, err = r.readEach(f, from)
		return err
	}
	if err := layout.read(d.body); err != nil {
		return err
	}
	if template.Actor != nil {
		_, chosen := d.body.get("on_disconnect")
		template.Actor.KeepOnDisconnect = chosen && !template.Leased
	}
	if template.Container != nil {
		template.Container.Mounts, template.ProcessMounts = template.ProcessMounts, nil
	}
	if template.Container != nil || template.Actor != nil || len(template.ProcessMounts) > 0 {
		// It does not start there, so applying the file from elsewhere changes nothing.
		template.SourceDir = ""
	}
	key := "service " + cmp.Or(namespace, messages.DefaultNamespace) + "/" + d.name
	if err := r.declare(d.body, key, declared); err != nil {
		return err
	}
	r.request.Services = append(r.request.Services, declared)
	r.services = append(r.services, d.body)
	return nil
}

func serviceSchema(spec *messages.ServiceSpec) schema {
	template := spec.Template
	layout := schema{example: "{command: ./program}", keys: keys{
		"command":       func(f field) error { return readCommand(f, template) },
		"actor":         into(&template.Actor, readActor),
		"driver":        into(&template.Custom, readDriver),
		"global":        func(f field) error { return readGlobal(f, spec) },
		"state":         func(f field) error { return readState(f, spec) },
		"gang":          into(&spec.Gang, field.boolean),
		"preempt":       into(&spec.Preempt, field.boolean),
		"ports":         into(&template.Ports, readTaskPorts),
		"priority":      into(&spec.Priority, field.positive),
		"env":           func(f field) error { return readEnv(f, template) },
		"user":          into(&template.User, field.verbatim),
		"hooks":         into(&template.Hooks, readHooks),
		"sidecars":      into(&template.Sidecars, readSidecars),
		"resources":     into(&template.Resources, readResources),
		"claims":        into(&template.Claims, listOf(field.name)),
		"after":         into(&spec.After, listOf(field.name)),
		"restart":       func(f field) error { return readRestart(f, spec) },
		"stop":          into(&template.Stop, readStop),
		"on_disconnect": into(&template.Leased, readLeased),
		"placement":     into(&spec.Placement, readPlacement),
		"workdir":       into(&template.Workdir, field.path),
		"labels":        into(&spec.Labels, field.textMap),
		"volumes":       func(f field) error { return readVolumes(f, template) },
	}}
	layout.keys.addContainerKeys(template)
	if spec.IsJob() {
		layout.refused = refusedInJob
		layout.keys["completions"] = into(&spec.Count, field.optionalCount)
		layout.keys["concurrency"] = into(&spec.Concurrency, field.positive)
		layout.keys["max_failures"] = into(&spec.MaxFailures, field.count)
		layout.keys["timeout"] = into(&template.Timeout, field.duration)
		layout.keys.addScheduleKeys(spec)
	} else {
		layout.refused = refusedInService
		layout.keys["replicas"] = into(&spec.Count, field.optionalCount)
		layout.keys["health"] = into(&template.Health, readHealth)
		layout.keys["update"] = into(&spec.Update, readUpdate)
	}
	return layout
}

func readCommand(f field, template *messages.TaskTemplate) error {
	command, err := readProgram(f)
	template.Argv, template.Shell = command.Argv, command.Shell
	return err
}

func readGlobal(f field, spec *messages.ServiceSpec) error {
	global, err := f.boolean()
	switch {
	case global && spec.IsJob():
		spec.Mode = messages.Mode_MODE_GLOBAL_JOB
	case global:
		spec.Mode = messages.Mode_MODE_GLOBAL
	}
	return err
}

func readState(f field, spec *messages.ServiceSpec) error {
	state, err := choice(f, map[string]messages.ServiceState{
		"running": messages.ServiceState_SERVICE_STATE_RUNNING,
		"loaded":  messages.ServiceState_SERVICE_STATE_LOADED,
		"stopped": messages.ServiceState_SERVICE_STATE_STOPPED,
	})
	spec.Loaded = state == messages.ServiceState_SERVICE_STATE_LOADED
	spec.Stopped = state == messages.ServiceState_SERVICE_STATE_STOPPED
	return err
}

func readLeased(f field) (bool, error) {
	return choice(f, disconnects)
}

func readResources(f field) (*messages.Resources, error) {
	resources := &messages.Resources{}
	return resources, schema{
		example: "{cpu: 0.5, memory: 256MiB}",
		keys: keys{
			"cpu": into(&resources.CpuMillis, func(f field) (int64, error) {
				return parsed(f, "a number of CPUs", ParseCPU)
			}),
			"memory": into(&resources.MemoryBytes, func(f field) (int64, error) {
				return parsed(f, "a size such as 256MiB", ParseBytes)
			}),
			"devices":   into(&resources.DeviceMillis, readDevices),
			"processes": into(&resources.Processes, field.positive),
		},
		refused: reasons(map[string][]string{"belongs under devices: write devices: {gpu: 1}": {"gpu", "gpus"}}),
	}.read(f)
}

func readRestart(f field, spec *messages.ServiceSpec) error {
	policy := &messages.RestartPolicy{}
	spec.Restart = policy
	return schema{example: "{condition: on-failure, max_attempts: 3}", keys: keys{
		"condition": into(&policy.Condition, func(f field) (messages.RestartCondition, error) {
			return readCondition(f, spec.IsJob())
		}),
		"delay":        into(&policy.Delay, field.duration),
		"max_delay":    into(&policy.MaxDelay, field.duration),
		"max_attempts": into(&policy.MaxAttempts, field.optionalCount),
		"window":       into(&policy.Window, field.duration),
		"fatal_exit_codes": into(&policy.FatalExitCodes, listOf(func(f field) (int32, error) {
			code, err := f.count()
			return int32(code), err
		})),
	}}.read(f)
}

func readCondition(f field, job bool) (messages.RestartCondition, error) {
	condition, err := choice(f, conditions)
	if job && condition == messages.RestartCondition_RESTART_CONDITION_ANY {
		err = f.errorf("any is only for services, since a job's slot is done once it succeeds: use on-failure or none")
	}
	return condition, err
}

func readStop(f field) (*messages.StopPolicy, error) {
	policy := &messages.StopPolicy{}
	return policy, schema{example: "{signal: TERM, grace: 10s}", keys: keys{
		"signal": into(&policy.Signal, readSignal),
		"grace":  into(&policy.Grace, field.duration),
		"drain":  into(&policy.Drain, field.duration),
	}}.read(f)
}

func readSignal(f field) (string, error) {
	signal := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(f.node.text)), "SIG")
	if signal == "" {
		return "", f.want("the name of a signal, such as TERM")
	}
	return signal, nil
}
