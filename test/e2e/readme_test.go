package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

var codeBlock = regexp.MustCompile("(?s)```(\\w+)\n(?:# (\\S+)\n)?(.*?)```")

// shell prepares a line as a user would type it in a directory.
func (w *world) shell(dir, line string) *process {
	p := program.Prepare(w.fail, exec.Command("sh", "-c", line))
	p.Cmd.Dir, p.Cmd.Env = dir, w.env
	return &process{Process: p, w: w, cmd: p.Cmd, stdout: &p.Stdout, stderr: &p.Stderr}
}

// The quick start is all that comes before the README's first section. A block of YAML is the file that its first line
// names.
func TestQuickStart(t *testing.T) {
	w := newWorld(t)
	w.env = append(w.env, "TROUPE_CONFIG=", "TROUPE_LISTEN=127.0.0.1:0")
	checkout, err := filepath.Abs(repository)
	w.must(err)
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	w.must(err)
	quickStart, _, _ := strings.Cut(string(readme), "\n## ")

	var printed strings.Builder
	for _, block := range codeBlock.FindAllStringSubmatch(quickStart, -1) {
		if block[1] == "yaml" {
			w.write(block[2], block[3])
			continue
		}
		for line := range strings.Lines(block[3]) {
			dir := w.dir
			// The binary under test is built from this source. The tests of the packages run `go install`.
			if args, ok := strings.CutPrefix(line, "go run ./cmd/troupe "); ok {
				dir, line = checkout, "troupe "+args
			}
			switch {
			case line == "make test\n":
			case strings.Contains(line, "# in another terminal"):
				w.shell(dir, "exec "+line).start().says("ready at")
			default:
				printed.WriteString(w.shell(dir, line).start().exits(0).stdout.String())
			}
		}
	}
	for _, want := range []string{"verified", "slot 2 is up", "nothing is waiting"} {
		if !strings.Contains(printed.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &printed)
		}
	}
	if compressed, _ := filepath.Glob(w.path("*.gz")); len(compressed) != 20 {
		t.Errorf("it compressed %v, want 20 files", compressed)
	}
}
