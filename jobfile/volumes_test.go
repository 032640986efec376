package jobfile

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile/internal/keys"
)

func TestEveryKindOfVolumeIsRead(t *testing.T) {
	for _, test := range [][2]string{
		{
			`command: x, volumes: ["data:db", /srv/sets:sets, {target: tmp, scratch: true}]`,
			`[data:db, /srv/sets:sets, {target: tmp, scratch: true}]`,
		},
		{
			`volumes: [{source: up, target: /up, shared: yes}], image: a`,
			`[{source: up, target: /up, shared: true}]`,
		},
		{
			`image: a, volumes: [{source: pg, target: /pg, external: true, read_only: on}]`,
			`[{source: pg, target: /pg, external: true, read_only: true}]`,
		},
		{
			`image: a, volumes: [{target: /var/data}]`,
			`[a@var.data:/var/data]`,
		},
	} {
		body, want := test[0], test[1]
		got := keys.FlattenSpec(specOf(t, "services", "{"+body+"}").WithDefaults())["volumes"]
		got = strings.ReplaceAll(got, `"`, "")
		if got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestVolumesThatCannotWorkAreRefused(t *testing.T) {
	for body, want := range map[string]string{
		`command: x, volumes: ["v:../db"]`:                              "must be a path inside its directory",
		`command: x, volumes: ["v:db:ro"]`:                              "cannot be read-only",
		`command: x, volumes: ["v:db", "w:db/wal"]`:                     "is inside the volume",
		`command: x, volumes: ["v:db"], files: {db/key: {secret: key}}`: "is in the way of the volume",
		`actor: x, volumes: ["v:db"]`:                                   "only for processes and containers",
		`image: a, volumes: [{source: v, target: /a, scratch: true}]`:   "has only a target",
		`image: a, volumes: [{source: /srv, target: /a, shared: true}]`: "cannot be shared or external",
		`image: a, volumes: [{target: /a, external: true}]`:             "needs its name",
		`image: a, volumes: [{source: v}]`:                              "needs a target",

		`image: a, global: true, volumes: [{source: v, target: /a, shared: true}]`: "cannot be shared",

		`image: a, volumes: ["v:/a", {source: v, target: /b, shared: true}]`: "shared in one place and not in another",
		`command: x, image_volumes: scratch`:                                 "image: is needed",
	} {
		text := "troupe: 1\nservices:\n  a: {" + body + "}\n"
		_, _, err := Read([]string{"-"}, Options{Stdin: strings.NewReader(text)})
		if err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", body, err, want)
		}
	}
}
