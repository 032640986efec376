//go:build system

package system

import (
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
			return strings.Contains(l.Run(0, "logs", "front", "-n", "shop").Stdout.String(), "slot-"+slot+" 1.10 from-the-config sesame")
		})
	}
	l.Write("shop/kept.yaml", l.Run(0, "convert", "shop/compose.yaml").Stdout.String())
	if applied := l.Run(0, "apply", "shop/kept.yaml").Stdout.String(); strings.Count(applied, "unchanged") != 2 {
		t.Errorf("what convert printed is not what was applied:\n%s", applied)
	}
}
