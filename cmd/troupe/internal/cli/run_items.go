package cli

import (
	"bytes"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"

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

// itemHints returns a warning if a command's tasks seem not to get their items as its author means them to.
func itemHints(spec *messages.ServiceSpec) []string {
	t := spec.Template
	text := strings.Join(slices.AppendSeq(slices.Clone(t.Argv), maps.Values(t.Env)), "\n")
	script := syntax.ScriptIndex(t.Argv)
	switch {
	case !spec.Itemised:
		return nil
	case script >= 0 && strings.Contains(t.Argv[script], placeholder):
		return []string{`{} is left as it is in a shell's script, where an item could run as code: ` +
			`write "$TROUPE_ITEM" there`}
	case len(t.ItemFormat.GetColumns()) == 0 && strings.Contains(text, "${"+item.Variable+"_"):
		return []string{"the command names a column of its item, and the list has columns only with --header"}
	case t.SendItems || t.Container != nil || mentionsItem([]byte(text)):
		return nil
	}
	// A script may read the variable by itself.
	files := slices.Clone(t.Argv)
	if program, err := exec.LookPath(files[0]); err == nil {
		files[0] = program
	}
	if slices.ContainsFunc(files, fileMentionsItem) {
		return nil
	}
	return []string{"the command seems to use no item, so every task may do the same: put {} where the item goes"}
}

func mentionsItem(text []byte) bool {
	return bytes.Contains(text, []byte(item.Variable)) || bytes.Contains(text, []byte("TROUPE_SLOT"))
}

func fileMentionsItem(path string) bool {
	const maxScriptBytes = 1 << 20
	// Opening a pipe or a device could block, or take its data.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxScriptBytes))
	return err == nil && mentionsItem(text)
}
