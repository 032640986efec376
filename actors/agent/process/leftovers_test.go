package process_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

// endless is a grace that no test outlasts.
const endless = time.Hour

// afterExit is a subshell that runs a script once the shell above it has been reaped.
func afterExit(script string) string {
	return "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; " + script + ")"
}

// eachKindOfJob runs a test on a job's task that is plain, and on one that has a sidecar.
func eachKindOfJob(t *testing.T, grace time.Duration, outputs []string, test func(*node, func(string) reports)) {
	for name, sidecars := range map[string][]driver.Sidecar{
		"plain": nil, "with a sidecar": {{Name: "aux", Argv: sh("exec sleep 600")}},
	} {
		t.Run(name, func(t *testing.T) {
			n := openNode(t)
			test(n, func(script string) reports {
				launch := withGrace(shell(1, script), "TERM", grace)
				launch.Spec.Mode, launch.Spec.Template.Outputs = messages.Mode_MODE_JOB, outputs
				launch.Sidecars = sidecars
				task := n.run(launch)
				if sidecars != nil {
					task.want(starting)
				}
				return task
			})
		})
	}
}

func TestWhatAJobLeavesBehindFinishesItsOutputs(t *testing.T) {
	eachKindOfJob(t, endless, []string{"out"}, func(n *node, run func(string) reports) {
		run(afterExit("sleep 0.3; touch out")+" >/dev/null 2>&1 &").wantEnd(succeeded, "")
		n.equal("files", n.files(1), "out")
		n.equal("output", n.output(1), "")
	})
}

func TestAJobWithOutputsFailsIfWhatItLeftMustBeStopped(t *testing.T) {
	eachKindOfJob(t, 200*time.Millisecond, []string{"out"}, func(_ *node, run func(string) reports) {
		run(daemon("marked")+" >/dev/null").wantEnd(failed, `its outputs may be cut short: "sleep" still ran 200ms `+
			"after its command had exited, and had to be stopped; wait for it in the script, or end it there")
	})
}

func TestAJobThatFailsDoesNotWaitForWhatItLeft(t *testing.T) {
	eachKindOfJob(t, endless, []string{"out"}, func(_ *node, run func(string) reports) {
		run(daemon("marked")+"; exit 3").wantEnd(failed, "exit code 3")
	})
}

func TestAJobThatIsStoppedWhileItsOutputsAreWrittenDoesNotSucceed(t *testing.T) {
	for reason, stop := range map[string]func(*node){
		"asked":          func(n *node) { n.stop(1, "TERM") },
		keeperTerminated: func(n *node) { n.signal(syscall.SIGTERM, n.keeper()) },
	} {
		eachKindOfJob(t, endless, []string{"out"}, func(n *node, run func(string) reports) {
			task := run(afterExit("touch out; "+loop) + " &")
			n.awaitFiles(1, "out")
			stop(n)
			task.wantEnd(stopped, reason)
		})
	}
}

func TestWhatAJobLeavesBehindFinishesItsStandardOutput(t *testing.T) {
	eachKindOfJob(t, endless, nil, func(n *node, run func(string) reports) {
		run(afterExit("sleep 0.3; echo late")+" &").wantEnd(succeeded, "")
		n.equal("output", n.output(1), "late\n")
	})
}

func TestAJobWithoutOutputsSucceedsThoughWhatItLeftIsStopped(t *testing.T) {
	eachKindOfJob(t, 200*time.Millisecond, nil, func(n *node, run func(string) reports) {
		run("sleep 600 &").wantEnd(succeeded, "")
		n.equal("output", n.output(1), leftBehind)
	})
}

func TestAJobWithoutOutputsDoesNotWaitForWhatCannotPrint(t *testing.T) {
	n := openNode(t)
	launch := withGrace(shell(1, "sleep 600 >/dev/null &"), "TERM", endless)
	launch.Spec.Mode = messages.Mode_MODE_JOB
	n.run(launch).wantEnd(succeeded, "")
	n.equal("output", n.output(1), leftBehind)
}
