package jobschema

import "maps"

const (
	maxSlots = 1_000_000
	maxPort  = 65535
	number   = `\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?`
)

func jobFile() shape {
	file := record(keys{
		"troupe":    count(1, 1).means("The format, which is 1."),
		"namespace": ref("name").means("Where these services and jobs go. Default: default."),
		"services":  byName(declaration(serviceKeys())).means("What keeps running, by name."),
		"jobs":      byName(declaration(jobKeys())).means("What runs to an end, by name."),
		"pools":     byName(pool()).means("Sets of values, each held by at most one task at a time. They belong to the cluster."),
	}).needs("troupe")
	file.Dialect, file.Title = "http://json-schema.org/draft-07/schema#", "Troupe job file"
	file.PatternKeys = keys{"^x-": {Description: "Ignored: a place for YAML anchors."}}
	file.Definitions = keys{
		// YAML may take a word for a number or a boolean, and the reader goes by what was typed.
		"word":      kinds("string", "number", "boolean"),
		"text":      kinds("string", "number", "boolean", "null"),
		"name":      spelled(`[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}`, "number", "boolean"),
		"boolean":   spelled(anyCase("true", "false", "yes", "no", "on", "off"), "boolean"),
		"time":      either(spelled(`(`+number+`\s*[A-Za-zµμ]+\s*)+|0`), shape{Type: []string{"integer"}, Minimum: new(0), Maximum: new(0)}),
		"command":   either(ref("word"), array(ref("text"))),
		"secret":    record(keys{"secret": ref("name").means("The name of a secret, from `troupe secret set`.")}).needs("secret"),
		"hook":      hook(),
		"hooks":     hooks(),
		"files":     mapOf(shippedFile()),
		"sidecars":  byName(sidecar()),
		"volumes":   listOf(volume()),
		"ports":     byName(port()),
		"resources": resources(),
		"stop":      stop(),
		"placement": placement(),
	}
	return file
}

func declaration(own keys) shape {
	maps.Copy(own, sharedKeys())
	s := record(own).needs()
	for _, key := range []string{"command", "image", "actor", "driver"} {
		s.AnyOf = append(s.AnyOf, shape{Required: []string{key}})
	}
	return s
}

func sharedKeys() keys {
	config := shape{Description: "Text is passed as it is, and a map or a list as JSON."}
	return keys{
		"command": ref("command").means("What to run. A string runs in /bin/sh -c. A list is a program and its arguments, with no shell."),
		"image":   ref("word").means("Runs the task in a container of this image, such as nginx:1.27."),
		"actor": either(ref("name"), record(keys{
			"kind":    ref("name").means("The kind of actor, as its host registers it."),
			"version": ref("word").means("The version of that kind."),
			"config":  config,
		})).means("In place of command: a kind of actor that a host runs."),
		"driver": either(ref("name"), record(keys{
			"name":   ref("name").means("The name of the driver."),
			"config": config,
		})).means("A host's own driver."),
		"entrypoint":    ref("command").means("In place of the image's entrypoint. [] is none."),
		"volumes":       ref("volumes").means("Named volumes and paths to mount, such as data:/data or /etc/ssl:/ssl:ro, and for a process data:db."),
		"image_volumes": choice("keep", "scratch").means("Whether the volumes that the image declares are kept for the slot, or start empty each time. Default: keep."),
		"pull":          choice("always", "missing").means("When the image is pulled. Default: missing."),
		"registry_auth": ref("secret").means("A secret with the registry's USER:PASSWORD."),
		"each": either(array(ref("text")), record(keys{
			"file": ref("word").means("A file with one item on each line, relative to the job file."),
		}).needs("file")).means("One slot for each item, which its task finds in TROUPE_ITEM."),
		"global":   ref("boolean").means("One slot on each node."),
		"state":    choice("loaded", "running", "stopped").means("loaded places its tasks without starting them, and stopped only stores it. Default: running."),
		"priority": count(1, 100).means("Higher ones are placed first. Default: 50."),
		"preempt":  ref("boolean").means("Its tasks may take the room of tasks whose priority is at least 10 lower."),
		"gang":     ref("boolean").means("Its slots are placed together or not at all, and are retried together."),
		"env":      mapOf(either(ref("text"), ref("secret"))).means("Environment variables. A value may be {secret: NAME}."),
		"files":    ref("files").means("Files for the task, by name."),
		"user":     ref("text").means("Whom it runs as: NAME or NAME:GROUP, or numbers."),
		"hooks":    ref("hooks").means("Commands to run around the task."),
		"sidecars": ref("sidecars").means("Processes beside the task, by name."),
		"workdir":  ref("word").means("The directory in which a task starts."),

		"resources": ref("resources").means("What each task is given, and limited to."),
		"ports":     ref("ports").means("Ports of the node that each task holds, by name. It finds them in TROUPE_PORT_<NAME>."),
		"claims":    listOf(ref("name")).means("Pools, from each of which a task holds one value."),
		"after":     listOf(ref("name")).means("Services and jobs that must be healthy, or have succeeded, before a first start."),
		"stop":      ref("stop").means("How a task is stopped."),
		"placement": ref("placement").means("Where its tasks may run."),
		"labels":    mapOf(ref("text")).means("Text that is kept with it."),

		"on_disconnect": choice("keep", "stop").means("What becomes of tasks while their node reaches no server. Default: keep, and stop for actors."),
	}
}

func serviceKeys() keys {
	return keys{
		"replicas": count(0, maxSlots).means("The number of slots. Default: 1."),
		"restart":  restart("any", "none", "on-failure"),
		"health": record(keys{
			"http":         ref("word").means("A path, a GET of which must get a status below 400."),
			"tcp":          ref("name").means("The name of a port that must take a connection."),
			"command":      ref("command").means("A command that must exit with 0. It runs inside the task."),
			"actor":        ref("boolean").means("The actor's last report must be that it is healthy."),
			"port":         ref("name").means("The name of the port for http. Default: the only one."),
			"interval":     ref("time").means("The time between checks. Default: 5s."),
			"timeout":      ref("time").means("A check that takes longer fails. Default: 3s."),
			"start_period": ref("time").means("Until the first pass, failures within this time of the start do not count. Default: 30s."),
			"retries":      count(1, 0).means("The failures in a row after which the task is stopped. Default: 3."),
			"on_failure":   choice("keep", "replace").means("With keep, a task that fails only loses its traffic until it recovers. Default: replace."),
		}).means("A health check: one of http, tcp, command and actor."),
		"update": record(keys{
			"order":       choice("start-first", "stop-first").means("Whether the new task starts before the old one stops. Default: start-first where that is known to be safe."),
			"parallelism": count(0, 0).means("The slots that are updated at once. 0 is all of them. Default: 1."),
			"deadline":    ref("time").means("The time that each new task has to become healthy. Default: 5m."),
			"min_healthy": ref("time").means("The time for which the first new task must stay healthy before the others follow. Default: 10s."),
			"on_failure":  choice("continue", "pause", "rollback").means("What follows when a new task fails. Default: rollback."),
		}).means("How a rolling update goes."),
	}
}

func jobKeys() keys {
	return keys{
		"completions":  count(0, maxSlots).means("The number of slots. The job succeeds if every slot does. Default: 1."),
		"concurrency":  count(1, 0).means("The most tasks that are live at once."),
		"max_failures": count(0, 0).means("The job gives up once this many slots have failed. Default: 0, which is never."),
		"timeout":      ref("time").means("A task that runs for longer is stopped, and fails."),
		"restart":      restart("none", "on-failure"),
		"schedule":     kinds("string").means(`When it runs: a crontab's five fields such as "0 3 * * *", a word such as @daily, or @every 90s.`),
		"timezone":     kinds("string").means("The time zone of the schedule, such as Europe/Paris. Default: UTC."),
		"overlap":      choice("forbid", "replace").means("What a tick does during a run. Default: forbid."),
	}
}

func restart(conditions ...string) shape {
	return record(keys{
		"condition":        choice(conditions...).means("Which ends of a task lead to another. Default: any for services, on-failure for jobs."),
		"max_attempts":     count(0, 10_000).means("Runs of a slot, the first included. 0 is no limit. Default: 0 for services, 1 for jobs."),
		"window":           ref("time").means("Only runs that ended within this time count towards max_attempts."),
		"delay":            ref("time").means("The wait before a restart, which doubles with each short run. Default: 100ms."),
		"max_delay":        ref("time").means("The longest wait. Default: 1m."),
		"fatal_exit_codes": listOf(count(1, 255)).means("Exit codes that fail the slot at once."),
	}).means("When a task that has ended is followed by another.")
}

func resources() shape {
	amount := spelled(number+`\s*[A-Za-z]*`, "number")
	amount.Minimum = new(0)
	return record(keys{
		"cpu":       amount.means("CPUs, such as 2, 0.5 or 500m."),
		"memory":    amount.means("A size, such as 256MiB or 1.5G. Every unit is a power of 1,024."),
		"processes": count(1, 0).means("The most processes and threads."),
		"devices":   mapOf(amount).means("Devices by kind: {gpu: 2}, or {gpu: 0.25} for a share of one."),
	})
}

func stop() shape {
	signals := []string{"TERM", "INT", "QUIT", "HUP", "KILL", "USR1", "USR2", "WINCH", "ABRT", "ALRM"}
	return record(keys{
		"signal": either(shape{Enum: signals}, spelled("("+anyCase("sig")+")?("+anyCase(signals...)+")")).means("The signal that asks it to stop. Default: TERM, or the image's own."),
		"grace":  ref("time").means("The time from that signal to KILL. Default: 10s."),
		"drain":  ref("time").means("The time that forwarded connections get to finish before that signal. Default: 5s."),
	})
}

func placement() shape {
	return record(keys{
		"constraints": listOf(kinds("string")).means(`Tests that a node must pass, such as "labels.disk == ssd" or "labels.zone in (a, b)".`),
		"node":        ref("name").means("The only node that will do."),
		"with":        listOf(ref("name")).means("A task runs only beside a task of each of these."),
		"conflicts":   listOf(ref("word")).means("Patterns, such as db*. A task never runs beside a task of a service that matches."),
		"avoid":       listOf(ref("word")).means("Like conflicts, as a preference."),
		"replaces":    listOf(ref("name")).means("Services whose tasks move away from a task of this one."),
		"spread":      kinds("string").means("A key, such as labels.zone, over whose values the tasks are spread evenly."),
		"strategy":    choice("pack", "spread").means("Whether to prefer fuller or emptier nodes. Default: spread for services, pack for jobs."),
	})
}

func port() shape {
	published := spelled(`([0-9]+|`+anyCase("auto", "true")+`)(/(`+anyCase("tcp", "udp")+`))?`, "integer", "boolean")
	published.Minimum, published.Maximum = new(0), new(maxPort)
	return record(keys{
		"static":   count(1, maxPort).means("This port of the node, in place of any free one."),
		"target":   count(1, maxPort).means("The port inside the container."),
		"publish":  listOf(published).means("Ports that every node forwards to it, such as 8080, 53/udp or auto."),
		"protocol": listOf(choice("tcp", "udp")).means("The protocols of the published ports. Default: tcp."),
		"scope":    choice("cluster", "public").means("Who can reach the published ports. Default: cluster, which is the nodes and their tasks."),
	})
}

func shippedFile() shape {
	return record(keys{
		"from":    ref("word").means("A file to ship with the spec, relative to the job file."),
		"content": ref("text").means("The file's text."),
		"secret":  ref("name").means("The secret whose value the file has."),
		"mode":    spelled(`(0o)?[0-7]+`, "integer").means("Permissions in octal, such as 0644."),
	})
}

func volume() shape {
	return either(spelled(`[^:]+:[^:]+(:(r[ow])?)?`), record(keys{
		"source":    ref("word").means("The name of a volume, or a path that begins with / or a dot."),
		"target":    ref("word").means("Where it is: an absolute path in a container, and for a process a path in its directory."),
		"read_only": ref("boolean").means("The container cannot write to it."),
		"shared":    ref("boolean").means("One copy for all slots, which then share a node."),
		"external":  ref("boolean").means("The volume of exactly this name that a node has already."),
		"scratch":   ref("boolean").means("It has no source, and starts empty each time."),
	}).needs("target"))
}

func hooks() shape {
	return record(keys{
		"pre_start":  ref("hook").means("Runs before the task starts."),
		"post_start": ref("hook").means("Runs once the task has started."),
		"stop":       ref("hook").means("Runs before the signal, within stop.grace."),
		"post_stop":  ref("hook").means("Runs last, however the task ended."),
	})
}

// hook is one command, or a list of several.
func hook() shape {
	one := either(ref("command"), record(keys{"command": ref("command").means("A string for the shell, or a program and its arguments.")}).needs("command"))
	return either(one, array(one))
}

func sidecar() shape {
	return record(keys{
		"command": ref("command").means("A string for the shell, or a program and its arguments."),
		"env":     mapOf(ref("text")).means("Environment variables, besides the task's."),
	}).needs("command")
}

func pool() shape {
	return record(keys{
		"count":  count(0, 0).means("This many numbers, from 0."),
		"ports":  spelled(`[0-9]+(\s*-\s*[0-9]+)?`, "integer").means("A range, such as 9000-9099."),
		"cidr":   kinds("string").means("The addresses of a network, such as 192.0.2.0/24."),
		"values": array(ref("text")).means("These texts."),
	}).needs()
}
