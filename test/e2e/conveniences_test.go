package e2e

import (
	"encoding/json"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// completes checks what a shell is offered for a line, and cobra's directive after it: 4 is "no files".
func (w *world) completes(line, want string) {
	p := w.run(0, append([]string{"__complete"}, strings.Split(line, " ")...)...)
	// Shells discard the one line that cobra adds.
	if got := strings.Join(strings.Fields(p.stdout.String()), " "); got != want || strings.Count(p.stderr.String(), "\n") != 1 {
		w.t.Fatalf("want %q:\n%s", want, p)
	}
}

func TestCompletion(t *testing.T) {
	w := newWorld(t)
	w.completes("logs ", ":4")
	w.write("shop.yaml", `{troupe: 1, pools: {seats: {count: 1}}, jobs: {work: {command: x, state: stopped}},
  services: {web: {command: x, replicas: 0}, db: {command: x, replicas: 0}}}`)
	dev := w.dev("shop.yaml")
	w.run(0, "secret", "set", "key", "shop.yaml", "-n", "vault")
	w.awaitCommand("the node and the services", func() bool { return len(look[[]node](w, "nodes"))+len(look[[]status](w, "status")) == 4 })
	for line, want := range map[string]string{
		"logs w":              "web work :4",
		"logs web ":           ":4",
		"logs -n vault ":      ":4",
		"stop web ":           "db work :4",
		"rerun ":              "work :4",
		"scale db=1 ":         "web= work= :6",
		"node drain ":         "n1 :4",
		"tree --node ":        "n1 :4",
		"tree --server ":      "n1 :4",
		"pools rm ":           "seats :4",
		"status -n ":          "default vault :4",
		"secret rm -n vault ": "key :4",
		"secret set key ":     ":0",
		"nodes -o ":           "json table :4",
		"apply ":              ":0",
		"dev --data-dir ":     ":16",
	} {
		w.completes(line, want)
	}

	dev.signal(syscall.SIGINT).exits(0)
	w.completes("logs ", ":4")
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	w.must(err)
	defer frozen.Close()
	config := w.lines("data/admin.yaml")
	token := config[slices.IndexFunc(config, func(line string) bool { return strings.HasPrefix(line, "token:") })]
	w.write("frozen.yaml", token+"\nservers: ['"+frozen.Addr().String()+"']\n")
	w.completes("logs --config frozen.yaml ", ":4")
}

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
