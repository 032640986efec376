package e2e

import "testing"

func TestAJobSucceedsAndItsSidecarIsStopped(t *testing.T) {
	w := newWorld(t)
	w.write("job.yaml", `troupe: 1
jobs:
  work:
    command: until test -s pids && grep -q post_start order; do sleep 0.01; done; echo main >>order
    sidecars: {proxy: {command: 'echo $$ >>pids; exec sleep 600'}}
    hooks:
      pre_start: echo pre_start >>order
      post_start: echo post_start >>order
      post_stop: echo post_stop >>order
`)
	w.run(0, "run", "--local", "job.yaml")
	w.expectLines("order", "pre_start", "post_start", "main", "post_stop")
	w.awaitDeaths(w.pids())
}

func TestAHookThatHangsRunsIntoTheTimeout(t *testing.T) {
	w := newWorld(t)
	w.write("job.yaml",
		"troupe: 1\njobs:\n  work: {command: 'true', timeout: 200ms, hooks: {pre_start: exec sleep 600}}\n")
	w.run(1, "run", "--local", "job.yaml").says("timed out after 200ms")
}
