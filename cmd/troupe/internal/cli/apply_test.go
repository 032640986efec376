package cli

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestRelativePaths(t *testing.T) {
	for template, want := range map[*messages.TaskTemplate]string{
		{Argv: []string{"./web", "/x"}}:            "the program ./web is",
		{Shell: "exec bin/web --port 1"}:           "the program bin/web is",
		{Argv: []string{"web"}, Workdir: "site"}:   "the workdir site is",
		{Argv: []string{"./web"}, Workdir: "/srv"}: "",
		{Argv: []string{"/bin/cat", "./a"}}:        "",
		{Argv: []string{"${TROUPE_ITEM}/run"}}:     "",
		{Shell: "cd /srv && ./web"}:                "",
		{Shell: "$HOME/web"}:                       "",
		{Shell: "DIR=a/b web"}:                     "",

		{Argv: []string{"./web"}, Inputs: []*messages.Input{{Path: "web"}}}:                       "",
		{Argv: []string{"bin/web"}, Inputs: []*messages.Input{{Path: "./bin"}}}:                   "",
		{Argv: []string{"./web"}, Inputs: []*messages.Input{{Path: "."}}}:                         "",
		{Argv: []string{"build/web"}, Inputs: []*messages.Input{{Job: "build"}}}:                  "",
		{Argv: []string{"web"}, Workdir: "site", Inputs: []*messages.Input{{Path: "site/index"}}}: "",
		{Argv: []string{"./web"}, Inputs: []*messages.Input{{Path: "website"}}}:                   "the program ./web is",
	} {
		request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{
			{Spec: &messages.ServiceSpec{Name: "a", Template: template}},
		}}
		if got := first(relativePathWarnings(request, false)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%v: got %q, want %q", template, got, want)
		}
	}
}
