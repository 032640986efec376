package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestStatusIsWatched(t *testing.T) {
	w := newWorld(t)
	w.run(3, "status", "--watch")
	w.dev()
	w.run(1, "status", "web", "--watch").says("web")
	all := w.start("status", "--watch")
	w.write("web.yaml", `{troupe: 1, services: {web: {command: [sleep, "600"]}}}`)
	w.run(0, "apply", "web.yaml")
	all.prints("service web running: 1 of 1 running\n")
	one := w.start("status", "web", "-w", "-o", "json").prints(`"running":1`)
	w.run(0, "scale", "web=2")
	all.prints("service web running: 2 of 2 running\n")
	one.prints(`"running":2`)
	w.run(0, "rm", "web")
	all.prints("service web removed\n")

	var changes []string
	lines := slices.Collect(strings.Lines(one.exits(0).stdout.String()))
	for _, line := range lines {
		var object struct{ Change, Name string }
		w.must(json.Unmarshal([]byte(line), &object))
		changes = append(changes, object.Name+" "+object.Change)
	}
	if got := strings.Join(slices.Compact(changes), ", "); got != "web added, web changed, web removed" {
		t.Errorf("the changes are %s", got)
	}
	if len(lines) != len(slices.Compact(lines)) || strings.Contains(all.stdout.String(), "\x1b") {
		t.Errorf("a line is repeated, or a pipe got control sequences:\n%s\n%s", one, all)
	}
}
