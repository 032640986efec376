package jobfile

import (
	"fmt"
	"strings"
	"testing"
)

func readContainer(keys string) (string, error) {
	text := "troupe: 1\nservices:\n  a: {" + keys + "}\n"
	request, _, err := Read([]string{"-"}, Options{Stdin: strings.NewReader(text)})
	if err != nil {
		return "", err
	}
	var spelled []string
	for _, d := range DiffSpecs(nil, request.Services[0].Spec.WithDefaults()) {
		spelled = append(spelled, fmt.Sprint(d.Key, ": ", d.New))
	}
	return strings.Join(spelled, ", "), nil
}

func TestContainersAreReadAsPlanSpellsThem(t *testing.T) {
	t.Chdir("/")
	for keys, want := range map[string]string{
		`image: nginx`: "",
		`command: [a], entrypoint: [], image: "h:5000/a/b:V1@sha256:00"`:             "",
		`entrypoint: exec a, image: a, pull: always, registry_auth: {secret: login}`: "",
		`image: a, volumes: ["data:/a", "/etc/ssl:/b:ro"]`:                           "",
		`image: a, pull: missing, volumes: ["./x:/a:rw"]`:                            `image: a, volumes: ["/x:/a"]`,
		`image: a, volumes: [{source: v, target: /b, read_only: true}]`:              `image: a, volumes: ["v:/b:ro"]`,
	} {
		if want == "" {
			want = keys
		}
		if got, err := readContainer(keys); got != want || err != nil {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}

func TestContainersThatCannotWorkAreRefused(t *testing.T) {
	for keys, want := range map[string]string{
		`image: ""`:                               "image: must be an image",
		`image: a b`:                              "is not an image",
		`image: "a:"`:                             "is not an image",
		`image: a/../b`:                           "is not an image",
		`image: "https://h/a"`:                    "is not an image",
		`command: x, volumes: ["v:/a"]`:           "of a process must be a path inside its directory",
		`command: x, pull: always`:                "image: is needed",
		`image: a, on_disconnect: stop`:           "on_disconnect: cannot be stop for a container",
		`image: a, workdir: x`:                    "workdir: must be an absolute path",
		`image: a, resources: {memory: 1MiB}`:     "at least 6 MiB",
		`image: a, registry_auth: me:hunter2`:     "registry_auth: must be {secret: NAME}",
		`image: a, volumes: [/a]`:                 "each needs a source and a target",
		`image: a, volumes: {data: /a}`:           "must be a list",
		`image: a, volumes: ["v:a"]`:              "must be an absolute path in the container",
		`image: a, volumes: ["v:/a:z"]`:           "only ro or rw",
		`image: a, volumes: ["a/b:/a"]`:           "neither the name of a volume nor a path",
		`image: a, volumes: ["v:/a", "w:/a/"]`:    "two are mounted at",
		`image: a, volumes: ["v:/a"], gang: true`: "of a gang cannot be named ones",

		`image: a, volumes: ["v:/a"], files: {/a/k: {secret: s}}`:            "a secret would stay in the volume at /a",
		`image: a, volumes: ["/b:/a"], workdir: /a, files: {k: {secret: s}}`: "a secret would stay in the volume at /a",
	} {
		_, err := readContainer(keys)
		if err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}
