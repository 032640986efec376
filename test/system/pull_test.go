//go:build system

package system

import (
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestAPrivateImageIsPulledAndGetsItsFiles(t *testing.T) {
	l := lab.New(t)
	engine := l.Machine("a1").Engine().Start()
	l.Servers("s1")
	a1 := l.Agent("a1", "--docker-host", engine.Socket)
	rest := make(chan struct{})
	image := l.Registry("me:s3same", l.Layer(), rest) + "/team/app:1"

	l.Apply("troupe: 1\njobs:\n  anonymous: {image: '" + image + "'}\n")
	awaitLast(l, "anonymous", "failed", "set registry_auth")

	l.Write("login", "me:s3same\n")
	l.Run(0, "secret", "set", "login", "login")
	private := "image: '" + image + "', registry_auth: {secret: login}"
	l.Apply("troupe: 1\njobs:\n  own: {" + private + "}\n")
	awaitLast(l, "own", "starting", "0 of 1 layer done")
	l.Run(0, "status", "own").Prints("a1: pulling " + image)
	close(rest)
	l.Run(0, "wait", "own")
	l.Run(0, "logs", "own").Prints("from the image")

	l.Apply(`troupe: 1
services:
  app: {`+private+`, user: web, workdir: /tmp, command: sleep 600, health: {command: [cat, key], interval: 200ms},
    files: {/etc/deep/app.conf: {content: shipped}, key: {secret: login}}}
`, "--wait")
	l.Run(7, "exec", "app", "--", "sh", "-c",
		"id -u; cat /etc/deep/app.conf; stat -c ' %u:%g %a' key; exit 7").Prints("70\nshipped 70:71 600")
	for _, said := range []string{
		a1.Daemon.Stderr.String(), l.Run(0, "events").Stdout.String(),
		strings.Join(engine.Docker("inspect", engine.Docker("ps", "-q")[0]), " "),
	} {
		if strings.Contains(said, "s3same") {
			t.Errorf("the password is in %s", said)
		}
	}
}
