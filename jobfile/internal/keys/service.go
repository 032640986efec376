package keys

import (
	"cmp"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
	"github.com/troupe/troupe/messages"
)

const maxSlots = 1_000_000

// Service is a service or job, with what its keys need beside its spec.
type Service struct {
	Spec  *messages.ServiceSpec
	Items []string
	// Warnings are those that reading it drew.
	Warnings []error
	// FilePaths has the files that are to be written with `from`, and not with their content.
	FilePaths map[*messages.File]string
	// origin is the job file that is being read.
	origin source.Origin
}

// serviceKeys describes the keys of a service or job, in the order in which they are written.
func serviceKeys(s *Service) []descriptor {
	spec, t := s.Spec, s.Spec.Template
	container := cmp.Or(t.Container, &messages.Container{})
	inContainer := func(d descriptor) descriptor { return partOf(&t.Container, container, d) }
	schedule := cmp.Or(spec.Schedule, &messages.Schedule{})
	inSchedule := func(d descriptor) descriptor { return partOf(&spec.Schedule, schedule, d) }

	return forNoun(spec.KindName(), []descriptor{
		computed("state", State{spec.Loaded, spec.Stopped}, s.SetState, choice(States),
			"`loaded` places its tasks without starting them. `stopped` only stores it. Default: `running`."),
		inContainer(key("image", &container.Image, nonEmpty("an image, such as nginx:1.27"),
			"Runs the task in a [container](containers.md) of this image, such as `nginx:1.27`.")),
		inContainer(key("pull", &container.AlwaysPull, toggle("missing", "always").withoutZero(),
			"`always` pulls the image before every start. Default: `missing`.")),
		inContainer(key("registry_auth", &container.RegistryAuth, registryAuth,
			"`{secret: NAME}`, a secret with the [registry's credentials](containers.md#images).")),
		inContainer(key("entrypoint", &container.Entrypoint, command,
			"A list or a string, as `command` is. `[]` is none. Default: the image's.")),
		computed("command", commandOf(t), func(c *messages.Command) { t.Argv, t.Shell = c.Argv, c.Shell }, command,
			"A string runs in `/bin/sh -c`. A list is a program and its arguments, with no shell. "+
				"It is required without `image`, `actor` or `driver`."),
		key("actor", &t.Actor, actor,
			"In place of `command`: a kind of [actor](embedding.md#actors-as-tasks), or "+
				"a map such as `{kind, version, config}`."),
		key("driver", &t.Custom, driver,
			"The name of a [host's own driver](embedding.md#a-driver-of-the-hosts), or `{name, config}`."),

		key("replicas", &spec.Count, optional(count(0, maxSlots)),
			"The number of slots, from 0 to 1,000,000. Default: 1.").onlyFor("service"),
		key("completions", &spec.Count, optional(count(0, maxSlots)),
			"The number of slots, from 0 to 1,000,000. The job succeeds if every slot does. Default: 1.").
			onlyFor("job"),
		computed("each", eachOf(s), s.setEach, s.each(),
			"One slot for each [item](#items), in place of `replicas` or `completions`."),
		computed("global", spec.IsGlobal(), func(global bool) { s.SetMode(spec.IsJob(), global) }, boolean,
			"One slot on each node, in place of `replicas`, `completions` or `each`. Default: `false`."),
		key("concurrency", &spec.Concurrency, count(1, noLimit),
			"The most tasks that are live at once, from 1. Default: no limit.").onlyFor("job"),
		key("max_failures", &spec.MaxFailures, count(0, noLimit),
			"The job gives up once this many slots have failed, and lets running tasks finish. Default: 0, never.").
			onlyFor("job"),

		inSchedule(key("schedule", &schedule.Cron, nonEmpty(`a schedule in quotes, such as "0 3 * * *"`),
			"[When it runs](updates.md#schedules), such as `\"0 3 * * *\"`, `@daily` or `@every 90s`.")).onlyFor("job"),
		inSchedule(key("timezone", &schedule.Timezone, nonEmpty("a time zone, such as Europe/Paris"),
			"The time zone of the schedule, such as `Europe/Paris`. Default: `UTC`.")).onlyFor("job"),
		inSchedule(key("overlap", &schedule.Replace, toggle("forbid", "replace"),
			"`forbid` or `replace`: what a [tick](updates.md#schedules) does during a run. Default: `forbid`.")).
			onlyFor("job"),
		key("timeout", &t.Timeout, duration,
			"A task that runs for longer is stopped, and fails. While its agent is down it is not stopped, "+
				"and is judged afterwards by how long it ran.").onlyFor("job"),

		key("priority", &spec.Priority, count(1, 100),
			"From 1 to 100. Higher ones are placed first, and lower ones wait for as long as higher ones take "+
				"the room. Default: 50."),
		key("preempt", &spec.Preempt, boolean,
			"Its tasks may take the room of tasks whose priority is at least 10 lower. Default: `false`."),
		key("gang", &spec.Gang, boolean,
			"Its slots, at most 1,024, are placed together or not at all, and are retried together. Not with "+
				"`global` or `max_failures`, or a `concurrency` that holds any back. Default: `false`."),
		key("after", &spec.After, listOf(identifier),
			"Services and jobs of this namespace that must be healthy, or have succeeded, before a first start "+
				"or an [update](updates.md#waiting-for-after). A cycle is refused."),
		key("claims", &t.Claims, listOf(identifier), "[Pools](#pools), from each of which a task holds one value."),

		key("user", &t.User, verbatim,
			"[Whom it runs as](processes.md#user): `NAME` or `NAME:GROUP`, or numbers. Default: the agent's."),
		key("workdir", &t.Workdir, filePath, "The directory in which a task starts."),
		computed("env", environmentOf(t), s.setEnvironment, mapOf("{NAME: value}", textOrSecret),
			"A map of environment variables. A value may be `{secret: NAME}`."),
		key("files", &t.Files, byName("{web.conf: {from: ./web.conf}}", verbatim, s.file()),
			"[Files](secrets.md#files) for the task, by name: `{web.conf: {from: ./web.conf}}`."),
		key("inputs", &t.Inputs, listOf(input),
			"[Files and directories to send](files.md), relative to the job file, and `{job: NAME}` for "+
				"[that job's outputs](pipelines.md). They are put in each task's directory."),
		key("send_item", &t.SendItems, boolean.withoutZero(),
			"Each item names a file or directory, which is sent to its own task. Default: `false`."),
		key("outputs", &t.Outputs, listOf(filePath),
			"Patterns of [files to store](files.md) from each task's directory, such as `\"*.bam\"`.").onlyFor("job"),
		key("keep", &spec.Keep, duration,
			"How long output and results are kept once the job has ended. Default: `7d`.").onlyFor("job"),
		computed("volumes", t.Mounts(), func(all []*messages.Mount) { t.ProcessMounts = all }, listOf(s.mount()),
			"[Volumes and paths](volumes.md) to mount, such as `[\"data:/data\", \"/etc/ssl:/ssl:ro\"]`, "+
				"or for a process `[\"data:db\"]`."),
		inContainer(key("image_volumes", &container.ScratchImageVolumes, toggle("keep", "scratch").withoutZero(),
			"`keep` or `scratch`: what becomes of the [volumes that the image declares]"+
				"(volumes.md#an-images-own-volumes). Default: `keep`.")),
		key("ports", &t.Ports, byName("{http: {publish: 8080}, admin: {}}", identifier, port),
			"[Ports of the node](#ports) that each task holds, which can be [published](networking.md) on every node."),
		key("resources", &t.Resources, resources, "What each task is given, and limited to."),

		key("health", &t.Health, health,
			"A [health check](updates.md#health-checks): one of `http`, `tcp`, `command` and `actor`.").
			onlyFor("service"),
		key("hooks", &t.Hooks, record("{pre_start: ./migrate}", hookKeys),
			"[Commands](processes.md#hooks) to run around the task."),
		key("sidecars", &t.Sidecars, byName("{proxy: {command: ./proxy}}", identifier, sidecar),
			"[Processes beside it](processes.md#sidecars), by name: `{proxy: {command: ./proxy, env: {A: b}}}`."),
		key("restart", &spec.Restart, restart(spec.IsJob()),
			"When a task that has ended is [followed by another](#restarts)."),
		key("update", &spec.Update, record("{order: start-first, parallelism: 1}", updateKeys),
			"How a [rolling update](updates.md#rolling-updates) goes.").onlyFor("service"),
		key("stop", &t.Stop, record("{signal: TERM, grace: 10s}", stopKeys), "How a task is stopped."),
		key("on_disconnect", &t.Leased, toggle("keep", "stop"),
			"`keep` or `stop`: what becomes of tasks while their node [reaches no server]"+
				"(#when-a-node-reaches-no-server). Default: `keep`; `stop` for actors."),
		key("placement", &spec.Placement, placement, "[Where its tasks may run](#placement)."),
		key("labels", &spec.Labels, textMap, "A map of text, kept with the service."),
	})
}

// misplacedKeys are those that people write on a service, though they belong elsewhere.
var misplacedKeys = sync.OnceValue(func() []descriptor {
	return slices.Concat(
		refused("belongs under resources", names(resources.schema().descriptors)...),
		refused("belongs under restart", names(restart(false).schema().descriptors)...),
		refused("belongs under stop", names(stopKeys(&messages.StopPolicy{}))...),
		refused("belongs under placement", names(placement.schema().descriptors)...),
		refused("belongs at the top of the file", "namespace", "pools", "services", "jobs"),
	)
})

// onlyFor keeps a key to the noun "service" or "job".
func (d descriptor) onlyFor(noun string) descriptor {
	d.only = noun
	return d
}

// counterparts are the keys that a job and a service have in place of each other's.
var counterparts = map[string]string{"replicas": "completions", "completions": "replicas"}

// forNoun refuses the keys that are only for jobs in a service, and the other way round.
func forNoun(noun string, keys []descriptor) []descriptor {
	for i, d := range keys {
		if d.only == "" || d.only == noun {
			continue
		}
		remedy := "remove it"
		if counterpart, ok := counterparts[d.name]; ok {
			remedy = "use " + counterpart
			// The two share a field, which the counterpart writes.
			keys[i].write = nil
		}
		keys[i].refusal = "is only for " + d.only + "s: " + remedy + ", or move this under " + d.only + "s"
	}
	return keys
}

// NewService returns a service or job that has no key set.
func NewService(namespace, name string, job bool) *Service {
	s := &Service{Spec: &messages.ServiceSpec{Namespace: namespace, Name: name, Template: &messages.TaskTemplate{}}}
	s.SetMode(job, false)
	return s
}

// ServiceReader reads services, or else jobs. Binding the descriptors takes longer than reading a typical service, so
// they are bound once, to a draft that is cleared before each service and copied afterwards.
type ServiceReader struct {
	draft *Service
	keys  []descriptor
}

// NewServiceReader returns a reader of services, or of jobs.
func NewServiceReader(job bool) *ServiceReader {
	draft := NewService("", "", job)
	return &ServiceReader{draft: draft, keys: serviceKeys(draft)}
}

// Read reads the keys of one service or job.
func (r *ServiceReader) Read(namespace string, body tree.Field, origin source.Origin) (*Service, error) {
	s := r.draft
	spec, t := s.Spec, s.Spec.Template
	s.SetMode(spec.IsJob(), false)
	*t = messages.TaskTemplate{}
	*spec = messages.ServiceSpec{Namespace: namespace, Name: body.Name, Mode: spec.Mode, Template: t}
	*s = Service{Spec: spec, origin: origin}
	if err := readKeys(body, "{command: ./program}", r.keys, misplacedKeys()...); err != nil {
		return nil, err
	}
	// These depend on several keys, which may have come in any order.
	if t.Actor != nil {
		t.Actor.KeepOnDisconnect = len(body.Select("on_disconnect")) > 0 && !t.Leased
	}
	if t.Container != nil {
		t.Container.Mounts, t.ProcessMounts = t.ProcessMounts, nil
	}
	// Only a process without volumes or files starts in the file's directory. For any other task, applying the file
	// from elsewhere must change nothing. Whoever sends files needs the directory until they are sent.
	if t.Container == nil && t.Actor == nil && len(t.ProcessMounts) == 0 && !t.HasFiles() || t.SendsFiles() {
		t.SourceDir = origin.Dir
	}
	return &Service{Spec: proto.CloneOf(spec), Items: s.Items, Warnings: s.Warnings}, nil
}

// SetMode says whether it ends, and whether it has one slot on each node.
func (s *Service) SetMode(job, global bool) {
	switch {
	case job && global:
		s.Spec.Mode = messages.Mode_MODE_GLOBAL_JOB
	case job:
		s.Spec.Mode = messages.Mode_MODE_JOB
	case global:
		s.Spec.Mode = messages.Mode_MODE_GLOBAL
	default:
		s.Spec.Mode = messages.Mode_MODE_REPLICATED
	}
}

// State is a value of the key state. Running is the zero, since it is the default.
type State struct{ Loaded, Stopped bool }

// States has each state by its name.
var States = map[string]State{"running": {}, "loaded": {Loaded: true}, "stopped": {Stopped: true}}

// SetState sets the key state.
func (s *Service) SetState(state State) { s.Spec.Loaded, s.Spec.Stopped = state.Loaded, state.Stopped }

func commandOf(t *messages.TaskTemplate) *messages.Command {
	if t.Shell == "" && len(t.Argv) == 0 {
		return nil
	}
	return &messages.Command{Argv: t.Argv, Shell: t.Shell}
}
