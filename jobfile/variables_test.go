package jobfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile/internal/source"
)

func TestAReferenceInEnvThatStaysAsTextDrawsAWarning(t *testing.T) {
	const native = "troupe: 1\nservices:\n  web:\n    command: serve\n    "
	for _, test := range []struct{ file, want string }{
		{native + `env: {PATH: "/x:${PATH}"}`, `-:5: service "web": env.PATH: $PATH stays as text, since`},
		{native + `env: {PATH: "/x:$PATH"}`, "env.PATH: $PATH stays as text"},
		{native + `env: {A: a, B: $A}`, "env.B: $A stays as text"},
		{native + `env: {URL: "db://${DB_HOST:-private}"}`, "env.URL: $DB_HOST stays as text"},
		{native + `env: {SHARD: $TROUPE_SLOT}`, "$TROUPE_SLOT stays as text: write exactly ${TROUPE_SLOT}"},
		{native + `sidecars: {proxy: {command: p, env: {A: "${B}"}}}`, "sidecars.proxy.env.A: $B stays as text"},
		{native + "image: web\n    " + `env: {A: "${B}"}`, "env.A: $B stays as text"},
		{native + `env: {SHARD: "${TROUPE_SLOT}", PASSWORD: pa$word, HASH: $2a$10$abc, TOKEN: {secret: token}}`, ""},
		{native + `env: {PASSWORD: "${var.password}"}`, ""},
		{"services:\n  web:\n    image: web\n    environment: {A: \"$${B}\"}\n", ""},
	} {
		options := Options{Stdin: strings.NewReader(test.file)}
		if strings.Contains(test.file, "${var.") {
			options.Vars = map[string]string{"password": "x${Y}z"}
		}
		_, warnings, err := Read([]string{"-"}, options)
		got := strings.ReplaceAll(fmt.Sprint(warnings), source.Name("-"), "-")
		warned := strings.Contains(got, test.want) && (test.want == "") == (len(warnings) == 0)
		if err != nil || !warned || strings.Contains(got, "private") {
			t.Errorf("%s\n got %s, %v\nwant %q", test.file, got, err, test.want)
		}
	}
}
