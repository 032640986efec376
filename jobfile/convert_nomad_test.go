package jobfile

import (
	"testing"
)

const (
	dockerTask  = "driver = \"docker\"\nconfig { image = \"web:1\" }\n"
	processTask = "driver = \"exec\"\nconfig { command = \"web\" }\n"
)

// nomadJob has one group and one task, with these lines at each level.
func nomadJob(job, group, task string) string {
	return "job \"web\" {\n" + job + "\ngroup \"web\" {\n" + group + "\ntask \"web\" {\n" + task + "\n}\n}\n}\n"
}

func TestANomadCheckRestartsOnlyWithALimit(t *testing.T) {
	checked := func(service, check string) string {
		return nomadJob("", "network {\nport \"http\" {}\n}\nservice {\nport = \"http\"\n"+service+
			"\ncheck {\ntype = \"tcp\"\n"+check+"\n}\n}", dockerTask)
	}
	kept := map[string]string{"web.health.on_failure": "keep"}
	for _, m := range []conversion{
		{name: "no check_restart", text: checked("", ""), want: kept},
		{name: "a limit of 0", text: checked("", "check_restart { limit = 0 }"), want: kept},
		{
			name: "a limit", text: checked("", "check_restart { limit = 2 }"),
			want: map[string]string{"web.health": "{tcp: http, retries: 2, start_period: 1s}"},
		},
		{
			name: "the service's limit", text: checked("check_restart { limit = 4 }", `check_restart { grace = "1m" }`),
			want: map[string]string{"web.health": "{tcp: http, retries: 4, start_period: 1m}"},
		},
	} {
		m.check(t, "web.nomad")
	}
}

func TestNomadVolumesKeepTheirData(t *testing.T) {
	const volume, sticky = "volume \"v\" {\ntype = \"host\"\nsource = \"pg\"\n}\n", "ephemeral_disk { sticky = true }"
	mount := func(destination string) string {
		return "volume_mount {\nvolume = \"v\"\ndestination = \"" + destination + "\"\n}"
	}
	volumes := func(value string) map[string]string { return map[string]string{"web.volumes": value} }
	for _, m := range []conversion{
		{
			name: "a container's host volume", text: nomadJob("", volume, dockerTask+mount("/pg")),
			want: volumes("[{source: pg, target: /pg, external: true}]"),
		},
		{
			name: "a process's", text: nomadJob("", volume, processTask+mount("${NOMAD_TASK_DIR}/pg")),
			want: volumes("[{source: pg, target: local/pg, external: true}]"),
		},
		{
			name:    "outside a process's directory",
			text:    nomadJob("", volume, processTask+mount("/pg")),
			refusal: "no chroot",
		},
		{
			name: "on several nodes", refusal: "share a node",
			text: nomadJob("", volume+"count = 2\nconstraint { distinct_hosts = true }", dockerTask+mount("/pg")),
		},
		{
			name: "a directory that containers would not share", refusal: "would not share",
			text: nomadJob("", "task \"first\" {\n"+dockerTask+"}",
				dockerTask+`env { OUT = "${NOMAD_ALLOC_DIR}/data" }`),
		},
		{
			name:    "a relative way to it",
			text:    nomadJob("", "", processTask+`env { OUT = "../alloc/data" }`),
			refusal: "is elsewhere",
		},
		{
			name: "a container's sticky disk", text: nomadJob("", sticky, dockerTask),
			want: volumes("['web@alloc.data:/alloc/data', 'web@local:/local']"),
		},
		{
			name: "a process's, with a template in it",
			text: nomadJob("", sticky, processTask+"template {\ndata = \"x\"\ndestination = \"local/a\"\n}"),
			want: map[string]string{
				"web.volumes": "['web@alloc.data:alloc/data', 'web@local:local']",
				"web.files":   "{.templates/local/a: {content: x}}",
			},
		},
	} {
		m.check(t, "web.nomad")
	}
}

func TestNomadKeysMeanWhatTheyDoUnderNomad(t *testing.T) {
	const batch = "type = \"batch\"\n"
	periodic := func(line string) string { return nomadJob(batch+"periodic { cron = \""+line+"\" }", "", dockerTask) }
	for _, m := range []conversion{
		{
			name: "defaults", text: nomadJob("", "", dockerTask),
			want: map[string]string{
				"web.stop": "{grace: 5s}", "web.update.order": "stop-first", "web.env.NOMAD_MEMORY_LIMIT": "'300'",
			},
		},
		{
			name: "min_healthy_time", text: nomadJob(`update { min_healthy_time = "0s" }`, "", dockerTask),
			want: map[string]string{"web.update.min_healthy": "0s"},
		},
		{
			name: "a group overrides its job",
			text: nomadJob("update { auto_revert = true }", "update { auto_revert = false }", dockerTask),
			want: map[string]string{"web.update.on_failure": "pause"},
		},
		{
			name: "a canary overlaps only where that is safe", text: nomadJob("update { canary = 1 }", "", dockerTask),
			want: map[string]string{"web.update.order": "~"},
		},
		{
			name: "a task overrides its group",
			text: nomadJob(batch, `restart { mode = "delay" }`, dockerTask+`restart { mode = "fail" }`),
			want: map[string]string{"web.restart": "{max_attempts: 8, delay: 15s, max_delay: 15s}"},
		},
		{
			name: "reschedule",
			text: nomadJob(batch, "restart { attempts = 1 }\nreschedule { attempts = 2 }", dockerTask),
			want: map[string]string{"web.restart.max_attempts": "6"},
		},
		{
			name: "one try takes both blocks",
			text: nomadJob(batch, "restart { attempts = 0 }\nreschedule { attempts = 0 }", dockerTask),
			want: map[string]string{"web.restart.max_attempts": "1"},
		},
		{
			name: "a sysbatch job is never rescheduled",
			text: nomadJob(`type = "sysbatch"`, "", dockerTask),
			want: map[string]string{"web.restart.max_attempts": "4"},
		},
		{
			name: "no limit on memory",
			text: nomadJob("", "", dockerTask+"resources {\nmemory = 64\nmemory_max = -1\n}"),
			want: map[string]string{"web.resources": "~"},
		},
		{
			name: "meta in capitals too", text: nomadJob(`meta { team = "a" }`, "", dockerTask),
			want: map[string]string{"web.env.NOMAD_META_team": "a", "web.env.NOMAD_META_TEAM": "a"},
		},
		{
			name: "an attribute that is a label", warning: "taken as labels.os.name",
			text: nomadJob("constraint {\nattribute = \"${attr.os.name}\"\nvalue = \"debian\"\n}", "", dockerTask),
		},
		{
			name: "a value of the node", refusal: "cannot come from the node",
			text: nomadJob("constraint {\nattribute = \"a\"\noperator = \"!=\"\nvalue = \"${meta.b}\"\n}", "",
				dockerTask),
		},
		{
			name: "either day field will do",
			text: periodic("0 0 8-14 * */7"),
			want: map[string]string{"web.schedule": "0 0 8-14 * 0-6/7"},
		},
		{
			name: "whole names",
			text: periodic("0 0 * January Monday"),
			want: map[string]string{"web.schedule": "0 0 * Jan Mon"},
		},
		{name: "the last day", text: periodic("0 0 L * *"), refusal: "L, W and # are not supported"},
	} {
		m.check(t, "web.nomad")
	}
}

func TestNomadValuesThatASpecCannotHoldAreRefused(t *testing.T) {
	const template = "template {\ndata = \"x\"\ndestination = \"a\"\nperms = \"rw\"\n}"
	conversion{text: nomadJob("", "count = -1", dockerTask), refusal: "cannot be negative"}.check(t, "web.nomad")
	conversion{text: nomadJob("", "count = 1.5", dockerTask), refusal: "a whole number"}.check(t, "web.nomad")
	conversion{text: nomadJob("", "", dockerTask+template), refusal: "perms must be"}.check(t, "web.nomad")
}
