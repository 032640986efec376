package process_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// files lists the top of a task's directory.
func (n *node) files(id uint64) string {
	n.t.Helper()
	entries, err := os.ReadDir(n.taskDir(id))
	if os.IsNotExist(err) {
		// An empty one is removed when its task ends.
		return ""
	}
	n.must(err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func (n *node) pidIn(id uint64, file string) int {
	n.t.Helper()
	text, err := os.ReadFile(filepath.Join(n.taskDir(id), file))
	n.must(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	n.must(err)
	return pid
}

func TestFilesAreThereAtTheStartAndSecretOnesGoAtTheEnd(t *testing.T) {
	n := openNode(t)
	launch := command(1, "./bin/go")
	launch.Secrets = map[string][]byte{"key": []byte("hush")}
	launch.Files = []driver.File{
		{Name: "bin/go", Content: []byte("#!/bin/sh\nls -l key | cut -c1-10; $(cat key)"), Mode: 0o755},
		{Name: "key", Content: []byte("hush"), Mode: 0o440, Secret: true},
	}
	// The shell's complaint would quote the secret.
	n.run(launch).wantEnd(failed, "exit code 127")
	if output := n.output(1); !strings.Contains(output, "-r--r-----\n") || !strings.Contains(output, "hush") {
		t.Errorf("got %q", output)
	}
	n.equal("files", n.files(1), "bin")
}

func TestNoFileIsWrittenOutsideTheTasksDirectory(t *testing.T) {
	n := openNode(t)
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	n.must(os.WriteFile(victim, []byte("intact"), 0o600))
	// A task that is restarted in place finds what it left.
	n.run(shell(1, "ln -s "+outside+" dir; ln -s "+victim+" soft; ln "+victim+" hard")).wantEnd(succeeded, "")
	for name, problem := range map[string]string{
		"soft": "", "hard": "", "dir/victim": "and not a directory", "dir/new/victim": "and not a directory",
		"../victim": "it leads out of the task's directory", victim: "it leads out of the task's directory",
	} {
		n.must(n.Forget(n.ctx, refs(1)))
		launch := command(1, "true")
		launch.Files = []driver.File{{Name: name, Content: []byte("overwritten"), Mode: 0o644}}
		if problem == "" {
			n.run(launch).wantEnd(succeeded, "")
		} else if end := n.run(launch).next(); end.State != failed || !strings.HasSuffix(end.Reason, problem) {
			t.Errorf("%s: got %v", name, end)
		}
	}
	entries, _ := os.ReadDir(outside)
	if content, _ := os.ReadFile(victim); string(content) != "intact" || len(entries) != 1 {
		t.Errorf("outside there is now %v, with %q", entries, content)
	}
}

func TestAnUnknownUserFailsTheTask(t *testing.T) {
	n := openNode(t)
	launch := command(1, "true")
	launch.Spec = &messages.ServiceSpec{Template: &messages.TaskTemplate{User: "no-such-user"}}
	n.run(launch).wantEnd(failed, `cannot start "true": the node has no user "no-such-user"`)
}
