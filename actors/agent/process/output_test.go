package process_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const budgetReason = "waits to write its output: the output of jobs fills the node's budget of 1 MiB"

func job(id uint64, script string) driver.Launch {
	launch := shell(id, script)
	launch.Spec = &messages.ServiceSpec{Mode: messages.Mode_MODE_JOB}
	return launch
}

// exact returns a task's standard output, with any problem in angle brackets.
func (n *node) exact(id uint64) string {
	n.t.Helper()
	var text strings.Builder
	from := &messages.OutputRange{Task: id, Slot: ref(id).Slot, StderrOffset: math.MaxInt64}
	for done := false; !done; {
		response, err := n.ReadOutput(n.ctx, &messages.ReadOutputRequest{
			Service: service, Tasks: []*messages.OutputRange{from},
		})
		n.must(err)
		for _, chunk := range response.Chunks {
			text.Write(chunk.Data)
			from.StdoutOffset += int64(len(chunk.Data))
			if chunk.Problem != "" {
				return text.String() + "<" + chunk.Problem + ">"
			}
		}
		done = response.CaughtUp
	}
	return text.String()
}

func numbers(count int) string {
	var text []byte
	for i := 1; i <= count; i++ {
		text = fmt.Appendln(text, i)
	}
	return string(text)
}

func (n *node) wantExact(id uint64, want string) {
	n.t.Helper()
	if got := n.exact(id); got != want {
		n.t.Errorf("task %d: got %d bytes that end in %q, want %d", id, len(got), got[max(0, len(got)-99):], len(want))
	}
}

// awaitReason waits until the task runs with a reason that begins so.
func (r reports) awaitReason(prefix string) {
	r.n.t.Helper()
	for status := r.next(); !strings.HasPrefix(status.Reason, prefix); status = r.next() {
		if status.State != running {
			r.n.t.Fatalf("got %v, want the reason %q", status, prefix)
		}
	}
}

// end skips the statuses of a task whose output waits from time to time.
func (r reports) end() *messages.TaskStatus {
	r.n.t.Helper()
	for {
		if status := r.next(); status.State.Ended() {
			return status
		}
	}
}

// fillBudget opens a node on which another job has used up the room for output.
func fillBudget(t *testing.T) *node {
	n := newNode(t)
	n.config.OutputBudget = 1 << 20
	n.open()
	filler := job(100, "exec head -c 2000000 /dev/zero")
	filler.Task.Service = service + 1
	r := n.run(filler)
	r.awaitReason(budgetReason)
	n.must(n.Stop(n.ctx, filler.Task, driver.Stop{Signal: "KILL"}))
	r.end()
	return n
}

func TestAJobsOutputAndFilesOutliveItsTasksAndTheKeeper(t *testing.T) {
	n := openNode(t)
	result := n.run(job(1, `printf '\377\000'; seq 300000; printf oops >&2; echo 42 > result`)).
		wantEnd(succeeded, "").Result
	n.run(job(2, "echo second")).wantEnd(succeeded, "")
	want := "\xff\x00" + numbers(300000)
	if !result.OutputKept || result.StdoutBytes != int64(len(want)) || result.StderrBytes != 4 {
		t.Errorf("got the result %v", result)
	}
	n.must(n.Prune(n.ctx, refs(1, 2)))
	n.must(n.Shutdown(n.ctx))
	n.equal("known", n.open(), "")
	n.wantExact(1, want)
	file := filepath.Join(n.taskDir(1), "result")
	content, err := os.ReadFile(file)
	n.must(err)
	n.equal("its file", string(content), "42\n")

	n.must(n.ExpireOutput(n.ctx, service, 2))
	n.wantExact(1, "<output is gone: it has expired>")
	n.wantExact(2, "second\n")
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file of an expired task: %v", err)
	}
	n.must(n.ExpireOutput(n.ctx, service, math.MaxUint64))
	services, err := n.ServicesWithOutput(n.ctx)
	n.must(err)
	n.equal("services with output", fmt.Sprint(services), "[]")
}

func TestAJobsTaskThatCannotStartIsKnownToHaveNoOutput(t *testing.T) {
	n := openNode(t)
	launch := job(1, "")
	launch.Argv = []string{"/no/such/program"}
	if end := n.run(launch).end(); end.State != failed || !end.Result.GetOutputKept() || end.Result.StdoutBytes != 0 {
		t.Errorf("got %v", end)
	}
}

func TestAJobWaitsForRoomAndThenLosesNothing(t *testing.T) {
	n := fillBudget(t)
	large, small := n.run(job(1, "seq 100000")), n.run(job(2, "echo exited already"))
	large.awaitReason(budgetReason)
	small.awaitReason(budgetReason)
	n.run(inService(shell(3, "echo services never wait"), service+2)).wantEnd(succeeded, "")

	n.must(n.ExpireOutput(n.ctx, service+1, math.MaxUint64))
	for _, r := range []reports{large, small} {
		n.equal("end", r.end().State.String(), succeeded.String())
	}
	n.wantExact(1, numbers(100000))
	n.wantExact(2, "exited already\n")
}

func inService(launch driver.Launch, id uint64) driver.Launch {
	launch.Task.Service = id
	return launch
}

func TestAJobThatWaitsForRoomGoesOnWithAnAgentThatHasMore(t *testing.T) {
	n := fillBudget(t)
	n.run(job(1, "seq 100000")).awaitReason(budgetReason)
	instance := n.Instance()
	n.must(n.Close())
	n.config.OutputBudget = 0
	n.open()
	n.equal("end", n.rerun(1, instance).end().State.String(), succeeded.String())
	n.wantExact(1, numbers(100000))
}

// A limit on the size of files fails writes part of the way, as a full disk does.
func TestAJobWhoseOutputCannotBeStoredNeverSucceeds(t *testing.T) {
	n := newNode(t)
	n.config.KeeperCommand = []string{"/bin/sh", "-c", `ulimit -f 4; exec "$0" keeper "$1"`, self}
	n.open()
	r := n.run(job(1, "head -c 20000 /dev/zero"))
	r.awaitReason("waits to write its output: file too large")
	// The process has exited with 0 by now or soon will, and a stop would leave it that result.
	n.eventually("its process has exited", func() bool { return !n.keeperHasChildren() })
	n.must(n.Stop(n.ctx, ref(1), driver.Stop{}))
	if end := r.end(); end.State != failed || !strings.Contains(end.Reason, "of output could not be stored") {
		t.Errorf("got %v", end)
	}
}

func (n *node) keeperHasChildren() bool { return len(host.Children()(n.keeper().PID)) > 0 }

func TestOutputStoredBeforeTheKeeperWasKilledStays(t *testing.T) {
	n := openNode(t)
	r := n.run(job(1, "echo before; exec sleep 600"))
	n.eventually("it has written", func() bool { return n.exact(1) == "before\n" })
	n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
	r.wantEnd(lost, keeperKilled)
	n.run(job(2, "echo after")).wantEnd(succeeded, "")
	n.wantExact(1, "before\n")
	n.wantExact(2, "after\n")
}

func TestOutputThatItsOnlyReaderReleasesIsDeleted(t *testing.T) {
	const size = 100 << 20
	n := newNode(t)
	n.config.ReleaseOutput = true
	n.open()
	from := &messages.OutputRange{Task: 1, Slot: 1}
	ranges := []*messages.OutputRange{from}
	request := &messages.ReadOutputRequest{Service: service, Tasks: ranges, Release: &messages.OutputRelease{Tasks: ranges}}
	_, err := n.ReadOutput(n.ctx, request)
	n.must(err)
	r := n.run(job(1, fmt.Sprint("exec head -c ", size, " /dev/zero")))
	for request.Wait = true; from.StdoutOffset < size; {
		response, err := n.ReadOutput(n.ctx, request)
		n.must(errors.Join(err, n.ctx.Err()))
		for _, chunk := range response.Chunks {
			n.equal("problem", chunk.Problem, "")
			from.StdoutOffset += int64(len(chunk.Data))
		}
	}
	r.wantEnd(succeeded, "")
	n.eventually("what was read is deleted", func() bool {
		_, err := n.ReadOutput(n.ctx, request)
		n.must(err)
		segments, _ := filepath.Glob(layout.Dir(n.config.Dir).Output(service) + "/*.seg")
		return len(segments) == 1
	})
}
