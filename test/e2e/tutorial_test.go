package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A block of text is what the commands in the block before it print.
func TestTheBatchTutorial(t *testing.T) {
	w := newWorld(t)
	w.env = append(w.env, "TROUPE_CONFIG=", "TROUPE_LISTEN=127.0.0.1:0", "TROUPE_PEER_LISTEN=127.0.0.1:0")
	tutorial, err := os.ReadFile(filepath.Join(repository, "docs", "batch.md"))
	w.must(err)

	var last *process
	compared := 0
	for _, block := range codeBlock.FindAllStringSubmatch(string(tutorial), -1) {
		switch language, text := block[1], block[3]; {
		case language == "yaml":
			w.write(block[2], text)
		case language == "text":
			compared++
			if last.stdout.String() != text {
				w.fail("the tutorial shows:\n%s\nfor:\n%s", text, last)
			}
		case strings.Contains(text, "# in another terminal"):
			w.startDaemons(text)
		default:
			last = w.shell(w.dir, "set -e\n"+text).start().exits(0)
		}
	}
	if compared == 0 {
		t.Error("the tutorial shows no output")
	}
}

// startDaemons runs lines that each start a daemon or export a variable.
func (w *world) startDaemons(lines string) {
	for line := range strings.Lines(lines) {
		if variable, exports := strings.CutPrefix(strings.TrimSpace(line), "export "); exports {
			w.env = append(w.env, strings.ReplaceAll(variable, "$PWD", w.dir))
		} else {
			w.shell(w.dir, "exec "+line).start().says("ready ")
		}
	}
}
