package cli

import (
	"bytes"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

// placeholder stands for the item in an argument, as it does for find and xargs.
const placeholder = "{}"

// replacePlaceholders has the node put the item where each placeholder is. A shell's script is left alone, since the
// shell would read an item there as code.
func replacePlaceholders(argv []string) []string {
	replaced := slices.Clone(argv)
	script := syntax.ScriptIndex(argv)
	for i, argument := range argv {
		if i != script {
			replaced[i] = strings.ReplaceAll(argument, placeholder, "${"+item.Variable+"}")
		}
	}
	return replaced
}

// hints returns warnings of what a command seems to expect, and will not get.
func (j *commandJob) hints(spec *messages.ServiceSpec) (hints []string) {
	t := spec.Template
	words := strings.Join(slices.AppendSeq(slices.Clone(t.Argv), maps.Values(t.Env)), "\n")
	text := words + "\n" + scriptsIn(t.Argv)
	mentions := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(text, name) })
	}
	script := syntax.ScriptIndex(t.Argv)
	_, notFound := exec.LookPath(t.Argv[0])
	switch {
	case len(t.Argv) == 1 && notFound != nil && strings.Contains(t.Argv[0], " "):
		hints = append(hints, `the command runs without a shell: for a script write sh -c '...', with "$TROUPE_ITEM"`)
	case slices.Contains(t.Argv, ":::") || slices.Contains(t.Argv, "::::"):
		hints = append(hints, "::: is passed to the command as it is: give the items in a file, with --each")
	case !spec.Itemised:
	case foreignPlaceholder(t) != "":
		hints = append(hints, foreignPlaceholder(t)+" is passed to the command as it is: only {} and ${VARIABLE} "+
			"are replaced, and in sh -c '...' a script can cut up \"$TROUPE_ITEM\"")
	case script < 0 && strings.Contains(words, "$"+item.Variable):
		hints = append(hints, "the command runs without a shell, so a variable needs braces, as in ${TROUPE_ITEM}")
	case script >= 0 && strings.Contains(t.Argv[script], placeholder):
		hints = append(hints,
			`{} is left as it is in a shell's script, where an item could run as code: write "$TROUPE_ITEM" there`)
	case len(t.ItemFormat.GetColumns()) == 0 && strings.Contains(words, "${"+item.Variable+"_"):
		hints = append(hints, "the command names a column of its item, and the list has columns only with --header")
	case !t.SendItems && !mentions(item.Variable, "TROUPE_SLOT"):
		hints = append(hints, "the command seems to use no item: put {} where the item goes")
	}
	if j.gpuMillis == nil && mentions("cuda", "CUDA", "nvidia-smi", "torch", "tensorflow") {
		hints = append(hints, "a task sees only the GPUs that it asks for: give --gpus 1, or --gpus 0 if it needs none")
	}
	return hints
}

// foreignPlaceholder returns a placeholder of GNU parallel's that a command has, such as {.} or {COLUMN}.
func foreignPlaceholder(t *messages.TaskTemplate) string {
	command := strings.Join(t.Argv, " ")
	for _, name := range slices.Concat([]string{".", "/", "//", "/.", "#", "%"}, t.ItemFormat.GetColumns()) {
		// After a dollar sign it is a variable.
		pattern := regexp.MustCompile(`(?i)(?:^|[^$])(\{` + regexp.QuoteMeta(name) + `\})`)
		if match := pattern.FindStringSubmatch(command); match != nil {
			return match[1]
		}
	}
	return ""
}

// scriptsIn returns the text of the scripts that a command's first words name, such as train.py in "python train.py".
func scriptsIn(argv []string) string {
	const maxWords = 8
	paths := slices.Clone(argv[:min(len(argv), maxWords)])
	if program, err := exec.LookPath(paths[0]); err == nil {
		paths[0] = program
	}
	return strings.Join(view.Map(paths, scriptText), "\n")
}

// scriptText returns nothing unless the path is that of a small file of text.
func scriptText(path string) string {
	const maxScriptBytes = 256 << 10
	// Opening a pipe or a device could block, or take its data.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxScriptBytes {
		return ""
	}
	text, err := os.ReadFile(path)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return ""
	}
	return string(text)
}
