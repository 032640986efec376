package e2e

import (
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
	got := strings.Join(strings.Fields(p.stdout.String()), " ")
	if got != want || strings.Count(p.stderr.String(), "\n") != 1 {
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
	w.awaitCommand("the node and the services", func() bool {
		return len(look[[]node](w, "nodes"))+len(look[[]status](w, "status")) == 4
	})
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
