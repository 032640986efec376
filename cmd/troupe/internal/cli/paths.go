package cli

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// scriptProgram finds the program with which a script begins, where that takes no shell to tell.
var scriptProgram = regexp.MustCompile(`^\s*(?:exec\s+)?([\w./-]+)(?:[\s;]|$)`)

// relativePaths returns a warning for each service that relies on the directory it was applied from,
// which only the node of `troupe dev` or of a local run starts its tasks in.
func relativePaths(request *messages.ApplyRequest) []string {
	var warnings []string
	for _, service := range request.Services {
		template := service.Spec.GetTemplate()
		program := first(template.GetArgv())
		if match := scriptProgram.FindStringSubmatch(template.GetShell()); match != nil {
			program = match[1]
		}
		var what string
		switch workdir := template.GetWorkdir(); {
		case path.IsAbs(workdir), template.GetContainer() != nil:
			continue
		case workdir != "":
			what = "the workdir " + workdir
		case strings.Contains(program, "/") && !path.IsAbs(program) && !strings.HasPrefix(program, "${"):
			what = "the program " + program
		default:
			continue
		}
		warnings = append(warnings, fmt.Sprintf(
			"%s: %s is relative, and on an agent a task does not start in this directory: give a path from / that the nodes have",
			view.Name(service.Spec.Namespace, service.Spec.Name), what))
	}
	return warnings
}

// warnOfPaths is for a request that is about to go to the cluster that was dialled.
func (a *app) warnOfPaths(request *messages.ApplyRequest) {
	if !a.dialledDev {
		a.warn(relativePaths(request)...)
	}
}
