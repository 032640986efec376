//go:build system

package system

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestAStackFindsItsPrivateServiceByName(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1", "a2")
	l.Write("shop/.env", "IMAGE=box\n")
	l.Write("shop/key.txt", "sesame\n")
	l.Write("shop/page.html", "from-the-config\n")
	l.Write("shop/compose.yaml", `services:
  store:
    image: ${IMAGE}
    command: httpd -f -p 80 -h /srv
    configs: [{source: page, target: /srv/index.html}]
    ports: ["8080:80"]
    healthcheck: {test: "wget -qO- 127.0.0.1", interval: 1s, start_period: 1m}
  front:
    image: ${IMAGE}
    command: [sh, -c, 'echo "$$SLOT $$VERSION $$(wget -qO- store) $$(cat /run/secrets/key)"; exec sleep 600']
    environment: {SLOT: "slot-{{.Task.Slot}}", VERSION: 1.10}
    secrets: [key]
    depends_on: {store: {condition: service_healthy}}
    deploy:
      replicas: 2
      placement: {constraints: [node.role == manager]}
configs:
  page: {file: page.html}
secrets:
  key: {file: key.txt}
`)
	l.Run(0, "apply", "shop/compose.yaml", "--wait").Says("kept on the node of store")
	for _, slot := range []string{"1", "2"} {
		l.Await("slot "+slot+" to read the page", func() bool {
			return strings.Contains(l.Run(0, "logs", "front", "-n", "shop").Stdout.String(),
				"slot-"+slot+" 1.10 from-the-config sesame")
		})
	}
	l.Write("shop/kept.yaml", l.Run(0, "convert", "shop/compose.yaml").Stdout.String())
	if applied := l.Run(0, "apply", "shop/kept.yaml").Stdout.String(); strings.Count(applied, "unchanged") != 2 {
		t.Errorf("what convert printed is not what was applied:\n%s", applied)
	}
}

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

// Outside a Swarm stack, Docker never stops a container for its health. So the container must outlast any number of
// failed checks, and only lose its traffic meanwhile.
func TestAnUnhealthyComposeServiceRecovers(t *testing.T) {
	l := lab.New(t)
	engine := dockerNodes(l, l.Layer(), "a1")[0]
	l.Write("state/index.html", "hello\n")
	l.Write("compose.yaml", `name: default
services:
  web:
    image: box
    command: [httpd, -f, -p, "80", -h, /state]
    ports: ["8080:80"]
    volumes: [$LAB/state:/state]
    healthcheck: {test: 'if [ -e /state/sick ]; then echo >>/state/failures; exit 1; fi', interval: 100ms, retries: 1}
`)
	l.Run(0, "apply", "compose.yaml", "--wait")
	answers := func() bool {
		wget := l.Machine("a1").Command("busybox", "wget", "-qO-", "http://127.0.0.1:8080")
		return wget.Start().Wait().Stdout.String() == "hello\n"
	}
	l.Await("the first answer", answers)
	containers := engine.Docker("ps", "--quiet")
	expectSameContainer := func() {
		if running := engine.Docker("ps", "--quiet"); len(running) != 1 || !slices.Equal(running, containers) {
			t.Fatalf("the running containers went from %v to %v", containers, running)
		}
	}

	l.Write("state/sick", "")
	l.Await("many more failed checks than the retries allow", func() bool {
		expectSameContainer()
		return len(l.Lines("state/failures")) >= 20
	})
	l.Await("the traffic to stop", func() bool { return !answers() })
	if endpoints := lab.Look[[]any](l, "endpoints", "web"); len(endpoints) != 0 {
		t.Errorf("while it is unhealthy, its endpoints are %v", endpoints)
	}

	l.Must(os.Remove(l.Path("state/sick")))
	l.Await("the traffic to return", answers)
	expectSameContainer()
	if tasks := lab.Look[[]lab.Task](l, "tasks", "web"); len(tasks) != 1 || tasks[0].Attempt != 1 {
		t.Errorf("the tasks are %+v, and should be one in its first attempt", tasks)
	}
}
