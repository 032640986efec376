package view

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

func printed(describe func(*console.Stream)) string {
	var text strings.Builder
	describe(console.New(&text, io.Discard).Out)
	return text.String()
}

func expectText(t *testing.T, got, want string) {
	t.Helper()
	if diff := cmp.Diff(strings.TrimPrefix(want, "\n"), got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func whyOf(t *testing.T, text string) Why {
	t.Helper()
	reply := &messages.WhyResponse{}
	if err := prototext.Unmarshal([]byte(text), reply); err != nil {
		t.Fatal(err)
	}
	return NewWhy(reply, nil)
}

const waitingWeb = `status {name: "web" state: SERVICE_STATE_WAITING desired: 3 running: 1 
waits {stage: "placement" count: 2 reason: "no room"}}`

func TestWhyAccountsForVotersAndNodes(t *testing.T) {
	why := whyOf(t, waitingWeb+`summary: "1 of 2 nodes fit" remedies: "add a node"
		voters [{voter: "after"}, {voter: "pools" held_back: 1 reason: "seats is empty"}]
		nodes [{node: "n1" tasks: 1 fits: true}, {node: "n2" reasons: ["has zone \033[2J", "runs db"]}]`)
	expectText(t, printed(why.Describe), `
service web waiting: 1 of 3 running
  2 slots waiting (placement): no room

VOTER  ANSWER
after  yes
pools  holds back 1 task: seats is empty

1 of 2 nodes fit
NODE  TASKS  FITS  REASONS
n1    1      yes
n2    0      no    has zone \x1b[2J; runs db

What would help
  add a node
`)
}

func TestWhyOfWhatIsStoppedLeavesOutTheNodes(t *testing.T) {
	why := whyOf(t, `status {name: "web" state: SERVICE_STATE_STOPPED} 
summary: "1 of 1 nodes fit" nodes {node: "n1" fits: true}`)
	expectText(t, printed(why.Describe), "service web stopped: 0 of 0 running\n  nothing is waiting\n")
}

func TestWhyGroupsALargeCluster(t *testing.T) {
	text := waitingWeb
	for i := range 25 {
		text += fmt.Sprintf(` nodes {node: "odd%d" reasons: "has %d MiB"}`, i, i)
	}
	for i := range 100 {
		text += fmt.Sprintf(` nodes {node: "db%d" tasks: 2 reasons: "runs db"}`, i)
	}
	lines := strings.Split(printed(whyOf(t, text+` nodes {node: "spare" fits: true}`).Describe), "\n")
	expectText(t, strings.Join(append(lines[2:6], lines[22:]...), "\n"), `
NODE             TASKS  FITS  REASONS
spare            0      yes
db0 and 99 more  200    no    runs db
odd0             0      no    has 0 MiB
odd17            0      no    has 17 MiB
and 7 more nodes: `+"`troupe why web -o json`"+` lists them all
`)
}

func TestPlanTellsEveryPartOfAForecast(t *testing.T) {
	reply := &messages.PreviewResponse{}
	err := prototext.Unmarshal([]byte(`
		forecasts {change {kind: "pool" name: "seats" action: "created"} new_pool {count: 2}}
		forecasts {change {kind: "service" name: "db" action: "unchanged"} old_spec {} new_spec {}}
		forecasts {
			change {kind: "job" namespace: "shop" name: "render" action: "updated"}
			old_spec {template {shell: "a"}} new_spec {template {shell: "b" env {key: "K\033" value: "\n"}}}
			items_added: 1 begins_again: true stopped: 2
			landings [{node: "n1" tasks: 1}, {node: "n2" tasks: 3}, {node: "n3" tasks: 1}]
			waits {stage: "pools" count: 4 reason: "seats is empty"}
		}
		consequences {name: "batch" message: "slot 0 is preempted"} truncated: true`), reply)
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, printed(NewPlan(reply).Describe), `
pool seats would be created
  count: 2
service db is unchanged
job shop/render would be updated
  command: a → b
  env.K\x1b: (none) → "\n"
  1 item would be added, and 0 removed
  it would run again from the start
  2 tasks would be stopped
  5 tasks would be placed: 3 on n2; 1 on each of n1 and n3
  4 slots would wait (pools): seats is empty

As a result
  batch: slot 0 is preempted
there are too many tasks to try them all, so the counts of those placed are too low
`)
}

func TestTasksOnManyNodesAreAbbreviated(t *testing.T) {
	byNode := TasksByNode{}
	for _, node := range strings.Fields("a b c d e f g h i j") {
		byNode[node] = 2
	}
	expectText(t, byNode.String(), "2 on each of a, b, c, d, e, f, g and 3 more")
}

func TestTheSlotsOfAnOnDemandServiceAreCalledShards(t *testing.T) {
	service := NewService(&messages.ServiceStatus{
		Name: "accounts", State: messages.ServiceState_SERVICE_STATE_RUNNING, Desired: 64, Running: 43, OnDemand: true,
	})
	expectText(t, printed(service.Explain), "service accounts running: 43 of 64 shards running\n")
	if described := printed(service.Describe); !strings.Contains(described, "Shards") {
		t.Errorf("no shards in:\n%s", described)
	}
}
