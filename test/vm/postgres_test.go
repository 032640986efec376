//go:build vm

package vm

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
)

// databases are the services of testdata/postgres.yaml: a process on a volume, a container on a path,
// and a container on its image's own volume.
var databases = []string{"on-volume", "on-path", "on-image"}

// importPostgres follows `docker` or `podman`. It gives the image the settings of the official one.
const importPostgres = `import -c 'VOLUME /var/lib/postgresql/data' -c 'ENV PGDATA=/var/lib/postgresql/data' \
	-c 'USER postgres' -c 'CMD ["/opt/start-postgres"]' \
	/opt/images/postgres.tar docker.io/library/postgres`

func TestPostgresLosesNoRow(t *testing.T) {
	g := bootCluster(t)
	g.put("/opt/start-postgres", g.fixture("start-postgres"))
	for _, name := range []string{"sql", "writer", "postgres.yaml"} {
		g.put(name, g.fixture(name))
	}
	g.sh(`(cd /; tar --no-recursion -rf /opt/images/postgres.tar ./opt/start-postgres ./usr/lib/postgresql/*/lib)
		docker %[1]s & podman %[1]s; wait $!
		# Docker's import cannot set STOPSIGNAL.
		docker commit "$(docker create --name template --stop-signal SIGINT postgres)" postgres
		docker rm --volumes template
		test "$(docker image inspect --format '{{.Config.StopSignal}}' postgres)" = SIGINT`, importPostgres)
	g.sh(`install -d -o postgres /srv/postgres
		troupe backup /srv/before-apply.backup
		troupe apply postgres.yaml --var release=1 --wait
		troupe backup /srv/release-1.backup`)
	for _, name := range databases {
		g.await("./sql %s -c 'create table written (id text)'", name)
		g.sh("touch %[1]s.acknowledged; systemd-run --setenv TROUPE_CONFIG /root/writer %[1]s", name)
	}
	// The second node has the image, room, and none of the data: a database that went there would start empty.
	g.openPodmanTo("troupe-agent")
	g.startSecondAgent("/run/podman/podman.sock")
	g.await("troupe nodes -o json | tr -d ' \n' | grep -o '\"drivers\":[^]]*docker' | wc -l | grep -x 2")
	g.awaitRows(1, 0)

	steps := []struct {
		name    string
		do      func(guest)
		crashes int
	}{
		{name: "an update", do: func(g guest) { g.sh("troupe apply postgres.yaml --var release=2 --wait") }},
		{name: "a restart", do: func(g guest) {
			g.sh("for name in on-volume on-path on-image; do troupe restart $name; done")
		}},
		{name: "a crash", do: crashDatabases, crashes: 1},
		{name: "a drain and resume", do: func(g guest) {
			g.sh("troupe node drain guest --wait")
			resumeOnceDatabasesWait(g)
		}},
		{name: "a restore of an earlier release", do: func(g guest) { g.restore("/srv/release-1.backup") }},
		{name: "a restore from before the first apply", do: func(g guest) {
			g.restore("/srv/before-apply.backup")
			// With the data's node drained, only the other could take a database that was thought to be new.
			g.sh("troupe node drain guest; troupe apply postgres.yaml --var release=3")
			resumeOnceDatabasesWait(g)
		}},
	}
	starts, crashes := 1, 0
	for _, step := range steps {
		starts++
		crashes += step.crashes
		passed := g.run(step.name, func(g guest) {
			step.do(g)
			g.awaitRows(starts, crashes)
		})
		if !passed {
			return
		}
	}
}

func crashDatabases(g guest) {
	g.sh(`process=$(./sql on-volume -c "select split_part(pg_read_file('postmaster.pid'), E'\n', 1)")
		kill -KILL $process $(docker inspect --format '{{.State.Pid}}' $(docker ps --quiet))`)
}

// resumeOnceDatabasesWait ends the drain of the node that has the data, once every database is waiting for it.
func resumeOnceDatabasesWait(g guest) {
	for _, name := range databases {
		g.await("troupe why %s | grep -i drain", name)
	}
	g.await("! troupe tasks | grep -E ' (starting|running) '")
	g.sh("troupe node resume guest")
}

// restore takes the manual's steps, and waits for both nodes.
func (g guest) restore(backup string) {
	g.Helper()
	g.sh(`systemctl stop troupe-server
		mv /var/lib/troupe-server "$(mktemp -d)"
		install -d -m 700 -o troupe -g troupe /var/lib/troupe-server
		chown troupe %[1]s
		runuser -u troupe -- troupe restore %[1]s --data-dir /var/lib/troupe-server`, backup)
	g.startServer()
	g.await("troupe nodes | grep -c ' ready ' | grep -x 2")
}

// awaitRows waits until each database has started so many times and takes new rows. Then it checks that the
// database has every row that was ever acknowledged, and has had to recover only from so many crashes.
func (g guest) awaitRows(starts, crashes int) {
	g.Helper()
	for _, name := range databases {
		var log string
		g.eventually(name+" to start", func() (err error) {
			log, err = g.try(`./sql %s -c "select pg_read_file('log')"`, name)
			if errors := g.sh("cat %s.errors || true", name); strings.Contains(errors, "does not exist") {
				g.Fatalf("%s has started empty", name)
			}
			if count := strings.Count(log, "ready to accept connections"); err == nil && count < starts {
				return fmt.Errorf("it has started %d times, not %d", count, starts)
			}
			return err
		})
		if strings.Count(log, "ready to accept connections") != starts ||
			strings.Count(log, "not properly shut down") != crashes ||
			strings.Count(log, "database system is shut down") != starts-1-crashes {
			g.Errorf("%s should have had %d starts and %d crashes, and otherwise shut down cleanly:\n%s", name, starts,
				crashes, log)
		}

		before, _ := strconv.Atoi(g.sh("wc -l <%s.acknowledged", name))
		g.await(`test "$(wc -l <%s.acknowledged)" -ge %d`, name, before+5)
		acknowledged := g.sh("sort %s.acknowledged | tee acknowledged | wc -l", name)
		lost := g.sh("./sql %s -c 'select id from written' | sort | comm -13 - acknowledged | wc -l", name)
		g.Logf("%s: %s rows acknowledged, %s lost", name, acknowledged, lost)
		if lost != "0" {
			g.Fail()
		}
	}
	for _, task := range g.tasks() {
		if task.Node == "second" {
			g.Errorf("a database was sent to the node that lacks its data: %+v", task)
		}
	}
}
