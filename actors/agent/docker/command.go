package docker

import (
	"cmp"
	_ "embed"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// killedForMemory is the last line that supervise.sh prints if a process of its container was killed for memory.
const killedForMemory = "troupe: a process of this container was killed for memory"

//go:embed supervise.sh
var superviseScript string

// shellCommand returns the command that runs a script. It leaves out the comments, since `ps` shows it all.
func shellCommand(script string, args ...string) []string {
	var lines []string
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return append([]string{"/bin/sh", "-c", strings.Join(lines, "\n"), "sh"}, args...)
}

// stopSignal returns the one that the template names, or else the image, as a name or a number.
func stopSignal(image *engine.Image, template *messages.TaskTemplate) string {
	if name := template.Stop.GetSignal(); name != "" {
		return "SIG" + name
	}
	return cmp.Or(image.Config.StopSignal, "SIGTERM")
}

// signalForShell spells a signal so that every shell knows it. Their names for the real-time signals differ.
func signalForShell(signal string) string {
	name := strings.TrimPrefix(strings.ToUpper(signal), "SIG")
	for prefix, base := range map[string]int{"RTMIN": 34, "RTMAX": 64} {
		if suffix, found := strings.CutPrefix(name, prefix); found {
			offset, _ := strconv.Atoi(suffix) // There may be none.
			return strconv.Itoa(base + offset)
		}
	}
	return name
}

// signalNumber returns the number that a signal has in a container, or zero for one that nobody stops with.
func signalNumber(signal string) int {
	name := signalForShell(signal)
	if number, err := strconv.Atoi(name); err == nil {
		return number
	}
	numbers := map[string]int{"HUP": 1, "INT": 2, "QUIT": 3, "USR1": 10, "USR2": 12, "TERM": 15, "WINCH": 28, "PWR": 30}
	return numbers[name]
}

// usesShell reports whether the template's command or entrypoint is a string.
func usesShell(template *messages.TaskTemplate) bool {
	return template.GetShell() != "" || template.GetContainer().GetEntrypoint().GetShell() != ""
}

func setCommand(c *engine.Container, image *engine.Image, launch *driver.Launch, podman bool) {
	template := launch.Spec.Template
	entrypoint := template.Container.Entrypoint
	c.Cmd = launch.Argv
	switch {
	case entrypoint.GetShell() != "":
		c.Entrypoint = []string{"/bin/sh", "-c", entrypoint.Shell, "sh"}
	case len(entrypoint.GetArgv()) > 0:
		c.Entrypoint = entrypoint.Argv
	case template.Shell != "":
		c.Entrypoint = launch.Argv
		c.Cmd = nil
	case entrypoint != nil:
		c.Entrypoint = []string{""}
		if len(c.Cmd) == 0 {
			// The engine would drop the image's command with its entrypoint.
			c.Cmd = image.Config.Cmd
		}
	}
	if usesShell(template) {
		supervise(c, podman)
	}
}

// supervise has the stop signal reach every process of a string command. A shell that is the first process
// ignores signals, and one that is not dies of them before its children have finished.
func supervise(c *engine.Container, podman bool) {
	script := strings.Replace(superviseScript, "@MEMORY@", killedForMemory, 1)
	c.Entrypoint = append(shellCommand(script, signalForShell(c.StopSignal)), c.Entrypoint...)
	c.HostConfig.Init = true
	if podman {
		// Its init signals a whole group only with a flag, which the API cannot pass. So that init starts itself again.
		c.Entrypoint = slices.Insert(c.Entrypoint, 0, "/proc/1/exe", "-g", "--")
		return
	}
	c.Env = append(c.Env, "TINI_KILL_PROCESS_GROUP=1")
}
