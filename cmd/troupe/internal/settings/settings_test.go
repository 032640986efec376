package settings

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestFill(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, test := range []struct {
		args string
		env  map[string]string
		file string
		want string
	}{
		{"", nil, "", "  map[]"},
		{"", nil, "# nothing\n", "  map[]"},
		{"", nil, "data_dir: 1.10\nlabel: {a: 007, b: 'x,y'}", "1.10  map[a:007 b:x,y]"},
		{"", nil, "label: [a=1, b=2]", "  map[a:1 b:2]"},
		{"", map[string]string{
			"TROUPE_DATA_DIR": "env", "TROUPE_LABEL": "c=3,d=4",
		}, "data-dir: file\nlabel: a=1", "env  map[c:3 d:4]"},
		{"--data-dir flag", map[string]string{
			"TROUPE_DATA_DIR": "env", "TROUPE_NAMESPACE": "shop",
		}, "", "flag shop map[]"},
		{"", map[string]string{"TROUPE_NAMESPACE": "shop", "TROUPE_TASK": "7"}, "", "  map[]"},
		{"", map[string]string{"TROUPE_LABEL": "zone"}, "", "TROUPE_LABEL: write it as KEY=VALUE"},
		{"", nil, "namespace: a\ndatadir: b", "dev.yaml:2: datadir: no such setting; the nearest is data-dir"},
		{"", nil, "data-dir: [a, b]", "dev.yaml:1: data-dir: needs a plain value, as its flag does"},
		{"", nil, "label: {a: }", "dev.yaml:1: label: needs a plain value, as its flag does"},
		{"", nil, "label:\n\ta: b", "dev.yaml:2: is indented with a tab, which YAML forbids: use spaces"},
		{"", nil, "data-dir:\u00a0a",
			"dev.yaml:1: has a no-break space (U+00A0) where YAML needs an ordinary one: replace it"},
		{"", nil, "```yaml\ndata-dir: a\n```",
			"dev.yaml:1: begins with a Markdown fence: remove that line, and the one that closes it"},
	} {
		if err := os.WriteFile("dev.yaml", []byte(test.file), 0o600); err != nil {
			t.Fatal(err)
		}
		flags := pflag.NewFlagSet("dev", pflag.ContinueOnError)
		dir, namespace, labels := flags.String("data-dir", "", ""), flags.String("namespace", "", ""), Pairs{}
		flags.Var(&labels, "label", "")
		flags.String(FileFlag, "dev.yaml", "")
		if err := flags.Parse(strings.Fields(test.args)); err != nil {
			t.Fatal(err)
		}
		err := Fill(flags, func(name string) string { return test.env[name] })
		got := fmt.Sprintf("%s %s %v", *dir, *namespace, map[string]string(labels))
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestASwitchTakesTheWordsOfAJobFile(t *testing.T) {
	for word, want := range map[string]bool{"yes": true, "On": true, "TRUE": true, "No": false, "off": false} {
		flags := pflag.NewFlagSet("server", pflag.ContinueOnError)
		agent := flags.Bool("agent", !want, "")
		flags.String(FileFlag, "", "")
		err := Fill(flags, func(name string) string {
			return map[string]string{"TROUPE_AGENT": word}[name]
		})
		if err != nil || *agent != want {
			t.Errorf("%s is %v, %v", word, *agent, err)
		}
	}
}
