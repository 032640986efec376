//go:build system

package system

import (
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

var sentFiles = flag.Int("files", 120, "how many files TestSentFilesComeBackThroughFaults compresses")

// compressScript holds each quarter of the job at a gate, so that the job cannot end before the faults do.
const compressScript = `#!/bin/sh
until [ -e $LAB/gate$((TROUPE_SLOT * 4 / %d)) ]; do sleep 0.1; done
gzip -n <"$1" >packed.gz && chmod 640 packed.gz && cksum <"$1" && echo "packed $1" >&2
echo $TROUPE_SLOT >>$LAB/runs
`

// hidingScript starts troupe where the client's directory is empty.
const hidingScript = `#!/bin/sh
exec unshare --mount sh -c 'mount -t tmpfs none $LAB/client && exec "$@"' sh %s "$@"
`

// copyGoSources copies some of the files of Go's own source tree to client/src, and returns their paths in client.
func copyGoSources(l *lab.Lab, count int) (items []string) {
	root := strings.TrimSpace(l.Command("go", "env", "GOROOT").Start().Exits(0).Stdout.String())
	l.Must(filepath.WalkDir(root+"/src/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || len(items) == count || !entry.Type().IsRegular() {
			return err
		}
		items = append(items, strings.TrimPrefix(path, root+"/"))
		to := l.Path("client/" + items[len(items)-1])
		data, err := os.ReadFile(path)
		l.Must(err)
		l.Must(os.MkdirAll(filepath.Dir(to), 0o755))
		return os.WriteFile(to, data, 0o644)
	}))
	if len(items) < count {
		l.T.Fatalf("%s has only %d files", root, len(items))
	}
	return items
}

func TestSentFilesComeBackThroughFaults(t *testing.T) {
	l := lab.New(t)
	count := *sentFiles
	items := copyGoSources(l, count)
	l.Write("client/list", strings.Join(items, "\n"))
	l.Write("client/compress.sh", fmt.Sprintf(compressScript, count))
	l.Write("hiding", fmt.Sprintf(hidingScript, l.Program))
	l.Must(os.Chmod(l.Path("client/compress.sh"), 0o755))
	l.Must(os.Chmod(l.Path("hiding"), 0o755))

	// No node is to be given up, however slow the machine.
	l.ServerFlags = []string{"--node-timeout", "2m"}
	l.Servers("s1", "s2", "s3")
	for _, name := range []string{"a1", "a2", "a3"} {
		l.Machine(name).Program = l.Path("hiding")
		l.Agent(name)
	}
	l.Apply("troupe: 1\njobs:\n  blind: {global: true, command: '! test -e $LAB/client/list'}\n", "--wait")

	start := func(results string, flags ...string) *program.Process {
		args := append([]string{"run", "--name", "compress", "--each", "list", "--send", "compress.sh", "--send-item",
			"--collect", "*.gz", "--results", results}, flags...)
		p := l.Command(l.Program, append(args, "--", "./compress.sh", "{}")...)
		p.Cmd.Dir = l.Path("client")
		return p.Start()
	}
	// Each fault comes in the middle of a quarter.
	openQuarter := func(quarter int) {
		l.Write(fmt.Sprint("gate", quarter), "")
		l.Await("half of a quarter", func() bool { return len(l.Lines("runs")) >= count*(2*quarter+1)/8 })
	}
	client := start("remote")
	openQuarter(0)
	leader := l.Leader()
	openQuarter(1)
	leader.Kill()
	openQuarter(2)
	l.Machine("a2").Kill()
	leader.Restart()
	l.Machine("a2").Restart().Says("ready")
	l.Await("a result during the run", func() bool { return len(l.Lines("client/remote/compress/0/task.json")) > 0 })
	openQuarter(3)
	client.Signal(syscall.SIGKILL).Wait()
	start("remote").Exits(0).Says("sent 0 B")
	if runs := len(l.Lines("runs")); runs != count {
		t.Errorf("%d slots ran %d times", count, runs)
	}

	start("local", "--local").Exits(0)
	l.Command("diff", "-r", "-x", "task.json", "client/local", "client/remote").Start().Exits(0)
	nodes := map[string]bool{}
	for slot, item := range items {
		dir := l.Path(fmt.Sprint("client/remote/compress/", slot))
		var task struct{ Item, State, Node string }
		data, err := os.ReadFile(dir + "/task.json")
		l.Must(err)
		l.Must(json.Unmarshal(data, &task))
		info, err := os.Stat(dir + "/files/packed.gz")
		l.Must(err)
		if task.Item != item || task.State != "succeeded" || info.Mode() != 0o640 {
			t.Errorf("slot %d is %+v, and its file has the mode %v", slot, task, info.Mode())
		}
		nodes[task.Node] = true
	}
	if len(nodes) != 3 {
		t.Errorf("the tasks ran on %v", nodes)
	}
	const unpack = `cd client; for slot in $(seq 0 $0); do echo remote/compress/$slot/files/packed.gz; done | xargs zcat >all
xargs -d '\n' cat <list | cmp - all`
	l.Command("sh", "-c", unpack, fmt.Sprint(count-1)).Start().Exits(0)
}
