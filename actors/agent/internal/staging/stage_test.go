package staging

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

// largeFile makes one of two blobs.
const largeFile = "seq 1300000 >large"

func TestATaskGetsItsOwnInputsAndThoseOfItsTemplate(t *testing.T) {
	var slots []blob.SlotTree
	n := newNode(t, func(c *Config) {
		c.JobOutputs = func(context.Context, uint64) ([]blob.SlotTree, error) { return slots, nil }
	})
	for _, slot := range []uint64{0, 17} {
		slots = append(slots, blob.SlotTree{Slot: slot, Tree: blob.ID(n.send(fmt.Sprint("echo ", slot, " >part")))})
	}
	template := n.template("mkdir data; echo 'echo ran' >work.sh; chmod 751 work.sh; ln -s work.sh link; : >data/empty")
	k := n.newTask(template,
		&messages.TaskInput{Tree: n.send("mkdir data; echo item >data/item")},
		&messages.TaskInput{Tree: n.send("echo own >part"), Directory: "align"},
		&messages.TaskInput{Job: 7, Directory: "call"})
	got := k.run("echo $(ls -l work.sh | cut -c1-10; ./link; cat data/* align/part call/0/part call/17/part)")
	expect(t, "what it finds", got, "-rwxr-x--x ran item own 0 17")
	k.tidy()
	expect(t, "what is left", k.left(), "no directory")
}

func TestABlobIsFetchedOnceForTasksThatStartTogetherAndForALaterAgent(t *testing.T) {
	n := newNode(t)
	template := n.template(largeFile + "; for i in $(seq 50); do echo $i >small$i; echo same >same$i; done")
	var all sync.WaitGroup
	for range 6 {
		k := n.newTask(template)
		all.Go(func() {
			if err := k.stage(); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	n.restart()
	n.newTask(template).run("seq 1300000 | cmp - large; test $(cat small50 same7 | tr -d '\n') = 50same")
	expect(t, "fetches", n.store.mostFetches(), 1)
	if packs, _ := n.packs(); len(packs) > 10 {
		t.Errorf("the cache has %d files", len(packs))
	}
}

func TestADamagedCacheIsFetchedAgain(t *testing.T) {
	for name, damage := range map[string]string{
		"a byte changed": "for f in *; do printf X | dd of=$f conv=notrunc 2>/dev/null; done",
		"cut short":      "for f in *; do echo >$f; done",
		"deleted":        `rm -r "$PWD"`,
	} {
		for _, restarts := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", restart ", restarts), func(t *testing.T) {
				n := newNode(t)
				template := n.template("seq 50000 >a; echo b >b")
				n.newTask(template).run("true")
				shell(t, n.config.CacheDir, damage)
				if restarts {
					n.restart()
				}
				for range 2 {
					n.newTask(template).run("seq 50000 | cmp - a; echo b | cmp - b")
				}
				expect(t, "fetches", n.store.mostFetches(), 2)
			})
		}
	}
}

func TestTheCacheDropsWhatWasUsedLongestAgoAndTakesALargerInput(t *testing.T) {
	const budget = 1 << 20
	n := newNode(t, func(c *Config) { c.CacheBytes = budget })
	shared := n.template("seq 40000 >shared")
	for i := range 12 {
		item := &messages.TaskInput{Tree: n.send(fmt.Sprintf("seq %d 30000 >item", i))}
		n.newTask(shared, item).run("true")
		if _, size := n.packs(); size > budget {
			t.Fatalf("the cache has %d bytes", size)
		}
	}
	expect(t, "fetches", n.store.mostFetches(), 1)

	n.newTask(n.template(largeFile)).run("seq 1300000 | cmp - large")
	if _, size := n.packs(); size > budget {
		t.Fatalf("the cache has %d bytes", size)
	}
}

func TestWhatATaskDoesToAnInputReachesNoOtherTask(t *testing.T) {
	n := newNode(t)
	template := n.template("mkdir d; seq 1000 >d/in")
	const intact = "seq 1000 | cmp - d/in; test $(ls -l d/in | cut -c1-10) = -rw-r--r--; test -z $(find d/in -links +1)"
	for _, test := range []struct{ script, left string }{
		{"gzip d/in", "d d/in.gz"},
		{"echo more >>d/in", "d d/in"},
		{"touch -r d/in t; printf X | dd of=d/in conv=notrunc 2>/dev/null; touch -r t d/in; rm t", "d d/in"},
		{"chmod 600 d/in", "d d/in"},
		{"seq 1000 >d/in", "d d/in"},
		{"ln d/in kept", "kept"},
		{"mv d e; ln -s e d", "d e e/in"},
		{"rm d/in; mkfifo d/in", "d d/in"},
		{"touch d/new", "d d/new"},
		{"mkdir d/new", "d d/new"},
		{"rm -r d", "no directory"},
		{"cat d/in; chmod 500 d", "no directory"},
	} {
		k := n.newTask(template)
		k.run(intact + "; " + test.script)
		k.tidy()
		expect(t, "left by "+test.script, k.left(), test.left)
	}
	n.newTask(template).run(intact)
	expect(t, "fetches", n.store.mostFetches(), 1)
}

func TestAWriteThroughAMappingReachesNoOtherTask(t *testing.T) {
	for _, parent := range []string{os.TempDir(), "/dev/shm"} {
		dir, err := os.MkdirTemp(parent, "troupe-test-")
		if err != nil {
			continue // macOS has no /dev/shm
		}
		t.Cleanup(func() { os.RemoveAll(dir) })
		n := newNodeIn(t, dir)
		template := n.template("seq 300000 >in")
		k := n.newTask(template)
		must(t, k.stage())
		file, err := os.OpenFile(k.dir+"/in", os.O_RDWR, 0)
		must(t, err)
		mapped, err := unix.Mmap(int(file.Fd()), 0, 100, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		mapped[0] = mapped[2]
		must(t, errors.Join(unix.Munmap(mapped), file.Close()))
		k.tidy()
		n.newTask(template).run("seq 300000 | cmp - in")
	}
}

func TestAnUnchangedInputIsHandedOnWithinItsNamespace(t *testing.T) {
	for _, name := range []string{"in", "data/deep/in"} {
		t.Run(name, func(t *testing.T) { testHandingOn(t, name) })
	}
}

func testHandingOn(t *testing.T, name string) {
	n := newNode(t)
	template := n.template("mkdir -p data/deep; seq 300000 >" + name)
	first := n.newTask(template)
	first.run("cat " + name)
	// While it is open, no new file can have its number.
	held, err := os.Open(first.dir + "/" + name)
	must(t, err)
	defer held.Close()
	original, err := held.Stat()
	must(t, err)
	isOriginal := func(k *task) bool {
		must(t, k.stage())
		info, err := os.Stat(k.node.dir.Task(layout.KeyOf(k.record.Ref())) + "/" + name)
		must(t, err)
		return os.SameFile(original, info)
	}
	expect(t, "a task beside it has its file", isOriginal(n.newTask(template)), false)
	first.tidy()

	foreign := n.newTask(template)
	foreign.namespace = "other"
	expect(t, "another namespace has its file", isOriginal(foreign), false)
	edited := n.template("echo true >work.sh")
	edited.Inputs = append(edited.Inputs, template.Inputs...)
	later := n.newTask(edited)
	later.record.Service++
	expect(t, "a job with another script has its file", isOriginal(later), true)
	later.tidy()
	for range 3 {
		next := n.newTask(template)
		expect(t, "the next task has its file", isOriginal(next), true)
		next.tidy()
	}

	lost := n.newTask(template)
	expect(t, "the last task has its file", isOriginal(lost), true)
	must(t, n.Tidy(t.Context(), &messages.TaskStatus{Task: lost.record.Ref()}, template))
	expect(t, "a task that may still run hands it on", isOriginal(n.newTask(template)), false)
}

func TestNothingIsLeftOfSparesOrOfAKilledAgentsWork(t *testing.T) {
	n := newNode(t)
	template := n.template("echo in >in")
	ended, running := n.newTask(template), n.newTask(template)
	ended.run("true")
	running.run("echo out >out")
	ended.tidy()
	n.restart()
	running.tidy()
	expect(t, "what the adopted task left", running.left(), "out")
	last := n.newTask(template)
	last.run("true")
	last.tidy()
	must(t, n.Close())
	left, _ := filepath.Glob(string(n.dir) + "/staging/*")
	expect(t, "files for staging", len(left), 0)
}

func TestAWorkingDirectoryThatIsLeftEmptyIsRemoved(t *testing.T) {
	n := newNode(t)
	for _, template := range []*messages.TaskTemplate{
		{Workdir: "a/b"}, {Workdir: messages.ContainerTaskDir + "/a/b", Container: &messages.Container{}},
	} {
		k := n.newTask(template)
		k.run("mkdir -p a/b")
		k.tidy()
		expect(t, "what is left", k.left(), "no directory")
	}
}

func TestStagingAgainLeavesATaskAloneUntilItHasEnded(t *testing.T) {
	n := newNode(t)
	k := n.newTask(n.template("echo sent >in"))
	k.run("echo changed >in; echo state >own")
	expect(t, "while it runs", k.run("cat in"), "changed")
	k.tidy()
	expect(t, "after a restart in place", k.run("echo $(cat in own)"), "sent state")
}

func TestInputsThatCollideFailTheTask(t *testing.T) {
	n := newNode(t)
	template := n.template("mkdir conf; echo 1 >conf/a")
	other := &messages.TaskInput{Tree: n.send("mkdir conf; echo 2 >conf/a")}
	k := n.newTask(template, other)
	expectFailure(t, k.stage(), "two different", `"conf/a"`)
	expect(t, "what is left", k.left(), "no directory")

	template.Files = []*messages.File{{Name: "conf/b"}}
	must(t, n.newTask(template).stage())
	template.Files[0].Name = "conf/a"
	expectFailure(t, n.newTask(template).stage(), `"conf/a" collides with "conf/a" under files`)
	template.Files = nil
	template.Container = &messages.Container{Mounts: []*messages.Mount{{Target: messages.ContainerTaskDir + "/conf"}}}
	expectFailure(t, n.newTask(template).stage(), `collides with the volume at "conf"`)
}

func TestAStoreThatIsAwayIsWaitedForAndAMissingBlobIsNot(t *testing.T) {
	n := newNode(t)
	k := n.newTask(n.template("echo a >a; echo b >b"))
	n.store.intercept(func(context.Context) error { return unix.ECONNREFUSED })
	expectRetry(t, k.stage(), unix.ECONNREFUSED)

	n.store.intercept(nil)
	n.store.Delete(blob.Sum([]byte("b\n")))
	expectFailure(t, k.stage(), `"b"`, blob.ErrGone.Error())
	expect(t, "what is left", k.left(), "no directory")

	k.template.Inputs[0].Tree = nil
	expectFailure(t, k.stage(), "never sent")
}

func TestATaskTakesOverTheFetchOfOneThatIsStopped(t *testing.T) {
	n := newNode(t)
	template := n.template("echo a >a")
	fetching := make(chan struct{})
	n.store.intercept(func(ctx context.Context) error {
		n.store.intercept(nil)
		close(fetching)
		<-ctx.Done()
		return ctx.Err()
	})
	ctx, stop := context.WithCancel(t.Context())
	stopped, other := n.newTask(template), n.newTask(template)
	results := [2]chan error{make(chan error), make(chan error)}
	go func() { results[0] <- n.Stage(ctx, stopped.record, stopped.spec()) }()
	<-fetching
	go func() { results[1] <- other.stage() }()
	stop()
	expectRetry(t, <-results[0], context.Canceled)
	must(t, <-results[1])
	expect(t, "the stopped task's directory", stopped.left(), "no directory")
	expect(t, "the other's", other.left(), "a")
}
