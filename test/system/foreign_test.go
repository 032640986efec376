//go:build system

package system

import (
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestAComposeFileKeepsAndSharesDataAsUnderDocker(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1", "a2")[1]
	engine.Docker("run", "--rm", "--network", "none", "--volume", "books:/books", "box",
		"sh", "-c", "echo Emma >/books/title")
	l.Write("compose.yaml", `name: default
services:
  counter:
    image: box
    restart: always
    networks: [counting]
    volumes: [/kept]
    tmpfs: /lost
    command: [sh, -c, 'printf x | tee -a /kept/n >>/lost/n; echo "kept $$(cat /kept/n), lost $$(cat /lost/n)."; exit 1']
  web:
    image: box
    scale: 3
    volumes: ["uploads:/uploads", "books:/books:ro"]
    command:
      - sh
      - -c
      - touch /uploads/$$TROUPE_SLOT; for i in $$(seq 300); do echo $$(cat /books/title) $$(ls /uploads); sleep 1; done
networks: {counting: {}}
volumes:
  uploads: {}
  books: {external: true}
`)
	l.Run(0, "apply", "compose.yaml")
	awaitLog(l, "web", "Emma 0 1 2")
	awaitLog(l, "counter", "kept xxx, lost x.")
}

func TestAnUnhealthyComposeServiceRecovers(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	// Its check fails five times, which is more than its retries, and then passes.
	l.Write("compose.yaml", `name: default
services:
  slow:
    image: box
    command: [sleep, "600"]
    healthcheck: {test: 'echo >>/checks; [ $$(wc -l </checks) -gt 5 ]', interval: 100ms, retries: 1}
`)
	l.Run(0, "apply", "compose.yaml", "--wait")
	if task := awaitLast(l, "slow", "running", ""); task.Attempt != 1 {
		t.Errorf("it is in its attempt %d", task.Attempt)
	}
}
