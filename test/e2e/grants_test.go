package e2e

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// holder is a task with what it has been granted.
type holder struct {
	Slot, Attempt int
	Node, State   string
	Devices       map[string][]int
	Ports         map[string]int
}

func TestTasksAreToldTheirPorts(t *testing.T) {
	c := newThreeNodes(t)
	c.applyFile(`troupe: 1
services:
  web:
    replicas: 4
    ports: {http: , admin-ui: {}, dns: {static: 5353}}
    command: echo "$TROUPE_NODE $TROUPE_PORT_HTTP $TROUPE_PORT_ADMIN_UI $TROUPE_PORT_DNS" >>$WORLD/ports; exec sleep 600
`)
	c.awaitOn("web", "n1", "n2", "n3")
	c.awaitUnplaced("web", "5353")
	c.awaitLines("ports", 3)
	for _, task := range look[[]holder](c.world, "tasks", "web") {
		if task.Node == "" {
			continue
		}
		http, admin := task.Ports["http"], task.Ports["admin-ui"]
		told := fmt.Sprint(task.Node, " ", http, admin, 5353)
		if http == admin || min(http, admin) < 20000 || max(http, admin) > 29999 ||
			!slices.Contains(c.lines("ports"), told) {
			t.Errorf("the task is %+v, and the tasks were told %q", task, c.lines("ports"))
		}
	}
	c.run(0, "tasks", "web").prints("PORTS", "dns=5353")
}

func TestTasksAreToldTheirDevices(t *testing.T) {
	c := newThreeNodes(t)
	c.write("jobs.yaml", `troupe: 1
x-tell: &tell {command: 'echo "[$TROUPE_DEVICES_GPU] [${CUDA_VISIBLE_DEVICES-unset}]"'}
jobs:
  both: {<<: *tell, resources: {devices: {gpu: 2}}}
  none: {<<: *tell, placement: {node: n1}}
`)
	c.run(0, "run", "jobs.yaml").prints("both/0 | [0,1] [0,1]", "none/0 | [] []")

	// What is left of the two cards would add up to a third share, but a share is of one card.
	c.serve(`shares: replicas: 3, resources: {devices: {gpu: 0.6}}`)
	c.awaitOn("shares", "n1", "n1")
	c.awaitUnplaced("shares", "gpu")
	var cards []int
	for _, task := range look[[]holder](c.world, "tasks", "shares") {
		cards = append(cards, task.Devices["gpu"]...)
	}
	slices.Sort(cards)
	if !slices.Equal(cards, []int{0, 1}) {
		t.Errorf("the shares are of the cards %v", cards)
	}
	c.run(0, "tasks", "shares").prints("gpu:0(0.6)", "gpu:1(0.6)")
	c.run(0, "nodes").prints("1.2 of 2 gpu")
}

func TestAGangIsPlacedAndRetriedTogether(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`blocker: resources: {cpu: 4}`)
	c.awaitRunning("blocker", 1)
	// In the first attempt slot 1 fails once all have started, and the others would never end.
	c.applyFile(`troupe: 1
jobs:
  train:
    gang: true
    completions: 3
    resources: {cpu: 3}
    ports: {peers: }
    restart: {max_attempts: 2}
    command: |
      echo "$TROUPE_SLOT $TROUPE_GANG_SIZE $TROUPE_GANG_HOSTS $TROUPE_GANG_PORT_PEERS" >>$WORLD/told.$TROUPE_ATTEMPT
      [ $TROUPE_ATTEMPT = 1 ] || exit 0
      [ $TROUPE_SLOT = 1 ] || exec sleep 600
      until [ $(wc -l <$WORLD/told.1) -eq 3 ]; do sleep 0.02; done
      exit 1
`)
	c.awaitUnplaced("train", "")
	tasks := look[[]holder](c.world, "tasks", "train")
	if slices.ContainsFunc(tasks, func(h holder) bool { return h.Node != "" }) {
		t.Fatalf("a part of the gang was placed: %+v", tasks)
	}

	c.run(0, "stop", "blocker")
	c.run(0, "wait", "train").prints("succeeded: 3 of 3 slots")
	members := slices.DeleteFunc(look[[]holder](c.world, "tasks", "train"),
		func(h holder) bool { return h.Attempt != 2 })
	var hosts, want []string
	for _, member := range members {
		hosts = append(hosts, c.node(member.Node).Address)
	}
	for slot := range members {
		want = append(want, fmt.Sprintf("%d 3 %s %d", slot, strings.Join(hosts, ","), members[0].Ports["peers"]))
	}
	if got := slices.Sorted(slices.Values(c.lines("told.2"))); len(want) != 3 || !slices.Equal(got, want) {
		t.Errorf("the second attempt was told %q, want %q", got, want)
	}
}

func TestPreemptionTakesTheLowestAndOnlyWhenAsked(t *testing.T) {
	c := newThreeNodes(t)
	c.serve(`low: priority: 10, resources: {devices: {gpu: 1}}`, `middle: priority: 30, resources: {devices: {gpu: 1}}`)
	c.run(0, "wait", "low", "middle")
	low, middle := c.awaitStarts("low", 1), c.awaitStarts("middle", 1)

	c.serve(`polite: priority: 60, resources: {devices: {gpu: 1}}`,
		`near: priority: 19, preempt: true, resources: {devices: {gpu: 1}}`)
	c.awaitUnplaced("polite", "gpu")
	c.awaitUnplaced("near", "gpu")
	c.write("urgent.yaml",
		`{troupe: 1, services: {urgent: {command: [sleep, 600], priority: 90, preempt: true, resources: {devices: `+
			`{gpu: 1}}}}}`)
	c.run(0, "plan", "urgent.yaml").prints("1 task would be placed: 1 on n1", "As a result\n  low: ")
	c.expectUndisturbed("low", low)

	c.run(0, "apply", "urgent.yaml", "--wait")
	if alive(low[0].pid) {
		t.Errorf("the successor runs while its victim, %v, does", low[0])
	}
	c.awaitUnplaced("low", "gpu")
	c.expectUndisturbed("middle", middle)
	c.run(0, "events", "low").prints("urgent")
}

func TestThePlacementExampleRuns(t *testing.T) {
	w := newWorld(t)
	example, err := filepath.Abs(repository + "/examples/placement.yaml")
	w.must(err)
	run := w.run(0, "run", "--local", "--device", "gpu=2", "--label", "disk=ssd", example)
	run.prints("rank 0 of 2 has GPU", "rank 1 of 2 has GPU", "scoring owls on a quarter of GPU")
}
