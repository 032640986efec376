package jobfile

import (
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
)

// placed is a key that only Swarm acts on.
const placed = "placement: {constraints: [node.labels.disk == ssd]}"

func TestOnlyASwarmStackHasSwarmsDefaults(t *testing.T) {
	const once = "  once: {image: a, volumes: [/cache], healthcheck: {test: 'true'}}\n"
	compose := map[string]string{
		"once.restart": "{condition: none}", "once.health.on_failure": "keep",
		"once.volumes": "[{target: /cache}]", "once.image_volumes": "~",
	}
	swarm := map[string]string{
		"once.restart": "{delay: 5s, max_delay: 5s}", "once.health.on_failure": "~",
		"once.volumes": "[{target: /cache, scratch: true}]", "once.image_volumes": "scratch",
	}
	for _, m := range []conversion{
		{name: "no deploy", want: compose},
		{name: "resources", text: "deploy: {resources: {limits: {memory: 64M}}}", want: compose},
		{name: "replicas", text: "deploy: {replicas: 2}", want: compose, warning: "once is not restarted"},
		{
			name:    "keys of both",
			text:    "container_name: other, deploy: {" + placed + "}",
			want:    compose,
			warning: "once is not restarted",
		},
		{name: "placement", text: "deploy: {" + placed + "}", want: swarm},
		{name: "global", text: "deploy: {mode: global}", want: swarm},
		{name: "update_config", text: "deploy: {update_config: {parallelism: 2}}", want: swarm},
		{name: "a template", text: "environment: {NODE: '{{.Node.Hostname}}'}", want: swarm},
	} {
		m.text = "services:\n" + once + "  other: {image: b, " + m.text + "}\n"
		m.check(t, "compose.yaml")
	}
}

func TestAFileThatIsOnlyNamedAsAStackIsRestartedAndKeepsItsData(t *testing.T) {
	conversion{
		text: "services: {web: {image: a, volumes: [/cache], deploy: {replicas: 2}}}",
		want: map[string]string{
			"web.restart.condition": "~", "web.volumes": "[{target: /cache}]", "web.image_volumes": "~",
		},
	}.check(t, "docker-stack.yml")
}

func TestAStackThatComposeMayHaveRunKeepsItsData(t *testing.T) {
	for _, key := range []string{"restart: always", "build: .", "shm_size: 1g"} {
		conversion{
			name: key,
			text: "services: {db: {image: a, volumes: [/data], " + key +
				", deploy: {update_config: {parallelism: 1}}}}",
			want: map[string]string{
				"db.restart.delay": "5s", "db.volumes": "[{target: /data}]", "db.image_volumes": "~",
			},
		}.check(t, "compose.yaml")
	}
}

func TestServicesDoNotFollowOneThatEnds(t *testing.T) {
	conversion{
		text: "services: {init: {image: a}, web: {image: a, restart: always}}",
		want: map[string]string{"init.placement.with": "[web]", "web.placement": "~"},
	}.check(t, "compose.yaml")
}

func TestAnEnvFileCanUseEarlierVariables(t *testing.T) {
	conversion{
		text: "URL=http://${SHOP_HOST}/\nSHOP_HOST=other\n",
		want: map[string]string{"web.env": "{SHOP_HOST: db, URL: 'http://db/'}"},
	}.check(t, "web.env", "compose.yaml",
		"services: {web: {image: a, env_file: web.env, environment: {SHOP_HOST: db}}}")
}

func TestComposeVolumesAreSharedAsUnderDocker(t *testing.T) {
	const shared, own = "[{source: data, target: /data, shared: true}]", "['data:/data']"
	file := func(deploy, volume, more string) string {
		return "volumes: {data: {" + volume + "}}\nservices:\n" +
			"  web: {image: a, volumes: ['data:/data'], deploy: {" + deploy + "}}\n" + more
	}
	web := func(volumes string) map[string]string { return map[string]string{"web.volumes": volumes} }
	const backup = "  backup: {image: b, volumes: ['data:/data']}"
	for _, m := range []conversion{
		{name: "one replica, which may be scaled", text: file("", "", ""), want: web(shared)},
		{name: "replicas", text: file("replicas: 3", "", ""), want: web(shared)},
		{name: "declared with nothing, in braces", text: strings.Replace(file("", "", ""), "{data: {}}", "{data: }", 1),
			want: web(shared)},
		{
			name:    "replicas of a stack",
			text:    file("replicas: 3, "+placed, "", ""),
			want:    web(shared),
			warning: "kept on one node",
		},
		{
			name: "one on each node",
			text: file("replicas: 3, placement: {max_replicas_per_node: 1}", "", ""),
			want: web(own),
		},
		{
			name: "spread", text: file("replicas: 3, placement: {preferences: [{spread: node.id}]}", "", ""),
			want: web(own), warning: "its own copy",
		},
		{name: "global", text: file("mode: global", "", ""), want: web(own)},
		{name: "global and not", text: file("mode: global", "", backup), refusal: "backup cannot share"},
		{name: "named by slot", text: file("replicas: 3", "name: 'data-{{.Task.Slot}}'", ""), want: web(own)},
		{
			name: "named by service", text: file("", "name: '{{.Service.Name}}-{{.Task.Slot}}'", backup),
			want: map[string]string{"web.volumes": "['web-data:/data']", "backup.volumes": "['backup-data:/data']"},
		},
		{
			name: "named by task",
			text: file("", "name: '{{.Task.ID}}'", ""),
			want: web("[{target: /data, scratch: true}]"),
		},
		{
			name: "external",
			text: file("", "external: true", ""),
			want: web("[{source: data, target: /data, external: true}]"),
		},
		{
			name: "with a name", text: file("", "name: old", ""),
			want: web(shared), warning: "add external: true",
		},
		{
			name: "external with a name", text: file("", "name: old, external: true", ""),
			want: web("[{source: old, target: /data, external: true}]"),
		},
		{
			name:    "external on several nodes",
			text:    file("replicas: 2, placement: {max_replicas_per_node: 1}", "external: true", ""),
			refusal: "use the mode global",
		},
		{
			name: "in memory", text: file("", "driver_opts: {type: tmpfs, device: tmpfs}", ""),
			want: web("[{target: /data, scratch: true}]"), warning: "is on disk",
		},
		{
			name: "tmpfs",
			text: "services: {web: {image: a, tmpfs: ['/run:size=1m'], volumes: [{type: tmpfs, target: /data}]}}",
			want: web("[{target: /data, scratch: true}, {target: /run, scratch: true}]"), warning: "is on disk",
		},
		{
			name: "a lone writer never overlaps", text: file("update_config: {order: start-first}", "", ""),
			want: map[string]string{"web.update.order": "stop-first"}, warning: "second writer",
		},
		{
			name: "replicas overlap if asked", text: file("replicas: 2, update_config: {order: start-first}", "", ""),
			want: map[string]string{"web.update.order": "start-first"},
		},
	} {
		m.check(t, "compose.yaml")
	}
}

func TestComposeKeysMeanWhatTheyDoUnderDocker(t *testing.T) {
	for _, m := range []conversion{
		{
			name: "an unhealthy container is kept, whatever its restart",
			text: "restart: always, healthcheck: {test: 'true', interval: 2m}",
			want: map[string]string{"web.health.on_failure": "keep", "web.health.start_period": "2m"},
		},
		{
			name: "an update waits for a slow check", text: "healthcheck: {test: 'true', start_period: 10m}",
			want: map[string]string{"web.update.deadline": "13m"},
		},
		{
			name: "monitor",
			text: "deploy: {update_config: {monitor: 1m}}",
			want: map[string]string{"web.update.min_healthy": "1m"},
		},
		{name: "the image's stop signal", want: map[string]string{"web.stop": "~", "web.update.order": "stop-first"}},
		{
			name: "no entrypoint",
			text: "entrypoint: []",
			want: map[string]string{"web.entrypoint": "[]", "web.command": "~"},
		},
		{name: "a start that waits for health", text: "depends_on: [db]", warning: "waits until db is healthy"},
		{name: "a dependency with no replicas", text: "depends_on: [idle]", want: map[string]string{"web.after": "~"}},
		{
			name: "GPUs as Swarm names them", want: map[string]string{"web.resources.devices": "{gpu: 2}"},
			text: "deploy: {resources: {reservations: {generic_resources: " +
				"[{discrete_resource_spec: {kind: NVIDIA-GPU, value: 2}}]}}}",
		},
	} {
		m.text = "services:\n  db: {image: db, healthcheck: {test: 'true'}}\n  idle: {image: db, scale: 0}\n" +
			"  web: {image: a, " + m.text + "}\n"
		m.check(t, "compose.yaml")
	}
}

func TestComposeValuesThatASpecCannotHoldAreRefused(t *testing.T) {
	for text, refusal := range map[string]string{
		"configs: [{source: a, target: }]":               "has a value of the wrong type",
		"ports: ['80:80/sctp']":                          "cannot publish 80/sctp",
		"deploy: {replicas: -1}":                         "greater than or equal to 0",
		"scale: -1":                                      "greater than or equal to 0",
		"deploy: {replicas: 4294967298}":                 "is too large",
		"deploy: {update_config: {failure_action: end}}": "must be continue, pause or rollback",
	} {
		file := "configs: {a: {content: b}}\nservices: {web: {image: a, " + text + "}}"
		conversion{name: text, text: file, refusal: refusal}.check(t, "compose.yaml")
	}
}

func TestReadingAComposeFileNeitherLogsNorSilencesLogrus(t *testing.T) {
	var logged strings.Builder
	defer logrus.SetOutput(logrus.StandardLogger().Out)
	logrus.SetOutput(&logged)
	conversion{text: "version: '3'\nservices: {web: {image: a}}"}.check(t, "compose.yaml")
	same(t, logged.String(), "")
	logrus.Warn("the program's own")
	same(t, strings.Contains(logged.String(), "the program's own"), true)
}
