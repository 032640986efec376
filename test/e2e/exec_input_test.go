package e2e

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
)

func TestExecLeavesAPipedScriptToItsShell(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it takes /proc to tell a script from other input")
	}
	w := newWorld(t)
	w.dev()
	w.write("db.yaml", "troupe: 1\nservices:\n  db: {command: exec sleep 600}\n")
	w.run(0, "apply", "--wait", "db.yaml")
	w.write("fix.sql", "fix\n")
	w.write("helper.sh", "troupe exec db -- cat\n")
	// A shell may read ahead, and so be safe from a command that eats only what follows closely.
	padding := strings.Repeat("# padding\n", 2000)
	script := strings.Join([]string{
		"troupe exec db -- cat",
		"troupe exec db -- cat >discarded 2>&1; cat discarded",
		`echo "captured:$(troupe exec db -- cat)"`,
		"sh helper.sh",
		"troupe exec db -- sed s/^/file:/ <fix.sql",
		"cat fix.sql | troupe exec db -- sed s/^/pipe:/",
		"cat fix.sql | (troupe exec db -- sed s/^/subshell:/; true)",
		"{ troupe exec db -- sed s/^/group:/; } <fix.sql",
		"troupe exec db -- sed s/^/here:/ <<END\nfix\nEND",
		"echo end\n",
	}, "\n"+padding)
	w.write("script.sh", script)
	const want = "captured:\nfile:fix\npipe:fix\nsubshell:fix\ngroup:fix\nhere:fix\nend\n"

	for _, shell := range [][]string{{"sh"}, {"bash", "-euo", "pipefail", "-s", "argument"}} {
		path, err := exec.LookPath(shell[0])
		if err != nil {
			continue
		}
		file, err := os.Open(w.path("script.sh"))
		w.must(err)
		piped, redirected := w.command(shell[1:]...), w.command(shell[1:]...)
		piped.cmd.Stdin, redirected.cmd.Stdin = strings.NewReader(script), file
		for _, p := range []*process{piped, redirected} {
			p.cmd.Path, p.cmd.Args = path, shell
			p.Start().Exits(0)
			if p.stdout.String() != want {
				t.Errorf("want %q:\n%s", want, p)
			}
		}
		w.must(file.Close())
	}

	// A script that is read from a file has its input free for data.
	fromFile := w.command()
	fromFile.cmd.Path, fromFile.cmd.Args, fromFile.cmd.Stdin = "/bin/sh", []string{
		"sh", "helper.sh",
	}, strings.NewReader("data")
	fromFile.Start().Exits(0).Prints("data")
	w.feed("data", 0, "exec", "db", "--no-stdin", "--", "cat").neverPrinted("data")
}
