package staging

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

func TestWhatIsCollectedAndTheSameByALaterAgent(t *testing.T) {
	const inputs = "mkdir src; echo a >a.txt; echo b >b.txt; echo c >src/c; ln -s a.txt alias"
	for _, test := range []struct{ outputs, script, want string }{
		{"*.txt", "echo new >new.txt", "new.txt"},
		{"*.txt", "echo more >>a.txt", "a.txt"},
		{"*.txt", "echo a >a.txt", "a.txt"},
		{"*.txt *.log", "echo new >new.txt", "new.txt"},
		{"a.txt", "true", "a.txt"},
		{"alias", "true", "alias"},
		{"./src/", "echo d >src/d", "src src/c src/d"},
		{"**", "echo d >src/d", "src src/d"},
		{".", "touch new", "new"},
		{"best", "ln -s alias best", "best"},
		{`odd\*`, "touch 'odd*' odder", "odd*"},
		{"large", largeFile, "large"},
	} {
		t.Run(test.outputs+" after "+test.script, func(t *testing.T) {
			n := newNode(t)
			k := n.newTask(n.template(inputs, strings.Fields(test.outputs)...))
			k.run(test.script)
			for range 2 {
				n.restart()
				got, err := k.collect()
				must(t, err)
				expect(t, "outputs", got, test.want)
			}
		})
	}
}

func TestOutputsThatFailATask(t *testing.T) {
	outside := t.TempDir()
	shell(t, outside, "echo private >file")
	for _, test := range []struct{ outputs, script, says string }{
		{"*.out", "true", `wrote no file that matches "*.out"`},
		{"*.txt *.log", "touch other", `wrote no file that matches "*.txt" or "*.log"`},
		{"*.out result", "touch a.out", `left no "result"`},
		{"*.out", "mkfifo a.out", `"a.out" is a FIFO`},
		{"*.out", "ln -s " + outside + "/file a.out", `"a.out" is a link`},
		{"out", "mkdir out; ln -s " + outside + " out/link", `"out/link" is a link`},
		{"d/file", "ln -s " + outside + " d", `"d" is a link`},
		{"file", `d=$PWD; cd ..; rm -r "$d"; ln -s ` + outside + ` "$d"`, "replaced its directory"},
	} {
		n := newNode(t)
		k := n.newTask(n.template("echo a >a.txt", strings.Fields(test.outputs)...))
		k.run(test.script)
		_, err := k.collect()
		expectFailure(t, err, test.says)
		expect(t, "puts", n.store.puts, 0)
	}
	shell(t, outside, "test -e file")
}

func TestWhatTheSpecPutsInTheDirectoryIsNoOutput(t *testing.T) {
	n := newNode(t)
	files := []*messages.File{
		{Name: "keys/key", Source: &messages.File_Secret{Secret: "key"}},
		{Name: "same.conf", Source: &messages.File_Content{Content: []byte("text\n")}},
		{Name: "edited.conf", Source: &messages.File_Content{Content: []byte("text\n")}},
	}
	const script = "mkdir keys; echo secret >keys/key; echo text >same.conf; echo other >edited.conf; "
	process := &messages.TaskTemplate{Files: files, ProcessMounts: []*messages.Mount{{Target: "data"}}}
	container := &messages.TaskTemplate{
		Files: files, Container: &messages.Container{Mounts: []*messages.Mount{{Target: "/troupe/task/data"}}},
	}
	for volume, template := range map[string]*messages.TaskTemplate{"ln -s / data": process, "mkdir data": container} {
		template.Outputs = []string{"**"}
		k := n.newTask(template)
		k.run(script + volume)
		got, err := k.collect()
		must(t, err)
		expect(t, "outputs", got, "edited.conf")
		expect(t, "what is left", k.left(), "edited.conf")

		template.Outputs = []string{"keys/key"}
		k = n.newTask(template)
		k.run(script + volume)
		_, err = k.Collect(t.Context(), k.end(), template)
		expectFailure(t, err, `left no "keys/key"`)
	}
}

func TestOutputsWaitForAFullStore(t *testing.T) {
	for _, script := range []string{"echo small >large", "seq 100000 >large"} {
		n := newNode(t)
		k := n.newTask(&messages.TaskTemplate{Outputs: []string{"large"}})
		k.run(script)
		n.store.intercept(func(context.Context) error { return blob.ErrFull })
		_, err := k.collect()
		expectRetry(t, err, blob.ErrFull)
		n.store.intercept(nil)
		got, err := k.collect()
		must(t, err)
		expect(t, "outputs", got, "large")
	}
}

func TestOutputsFromBeforeARestartOfTheMachineAreNotTrusted(t *testing.T) {
	n := newNode(t)
	k := n.newTask(&messages.TaskTemplate{Outputs: []string{"out"}})
	k.run("touch out")
	end := k.end()
	end.EndedAt = 1
	_, err := k.Collect(t.Context(), end, k.template)
	if failure := driver.AsStagingFailure(err); failure == nil || !failure.Lost {
		t.Errorf("got %v", err)
	}
}

func TestTasksThatEndTogetherShareACall(t *testing.T) {
	const tasks = 20
	n := newNode(t)
	template := &messages.TaskTemplate{Outputs: []string{"out"}}
	proceed := make(chan struct{})
	n.store.intercept(func(context.Context) error {
		<-proceed
		return nil
	})
	var all sync.WaitGroup
	for i := range tasks {
		k := n.newTask(template)
		k.run(fmt.Sprint("echo ", i, " >out"))
		all.Go(func() {
			if got, err := k.collect(); got != "out" {
				t.Errorf("got %q, %v", got, err)
			}
		})
		// Each either has a call of its own, or waits for one.
		for arrived := 0; arrived <= i && !t.Failed(); runtime.Gosched() {
			n.puts.mu.Lock()
			n.store.mu.Lock()
			arrived = n.store.puts + len(n.puts.waiting)
			if len(n.puts.waiting) > 0 && n.store.puts < maxPuts {
				arrived = 0
			}
			n.store.mu.Unlock()
			n.puts.mu.Unlock()
		}
	}
	close(proceed)
	all.Wait()
	expect(t, "calls", n.store.puts, maxPuts+1)
}

func TestOnlyTheDirectoriesOfTidiedJobsWhoseOutputsWereNotStoredOutlastATemporaryNode(t *testing.T) {
	n := newNode(t, func(c *Config) {
		c.DropOutputs = true
		delete(c.Drivers, messages.DockerDriver)
	})
	must(t, n.dir.MarkJob(1))
	template := n.template("touch in", "out")
	stored, unmatched, idle := n.newTask(template), n.newTask(template), n.newTask(template)
	stored.run("mkdir -p out/d; seq 100000 >out/d/f; touch scratch")
	for range 2 {
		got, err := stored.collect()
		must(t, err)
		expect(t, "outputs", got, "out out/d out/d/f")
	}
	expect(t, "what is left", stored.left(), "no directory")

	unmatched.run("touch misnamed")
	_, err := unmatched.collect()
	expectFailure(t, err, `left no "out"`)
	idle.run("true")
	idle.tidy()
	n.newTask(&messages.TaskTemplate{Outputs: []string{"out"}}).run("touch untidied")
	service := n.newTask(template)
	service.record.Service++
	must(t, service.stage())
	shell(t, n.dir.Task(layout.KeyOf(service.record.Ref())), "touch state")
	service.tidy()

	dirs, err := n.JobFiles()
	must(t, err)
	expect(t, "directories", strings.Join(dirs, " "), unmatched.dir)
}
