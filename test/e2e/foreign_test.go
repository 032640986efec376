package e2e

import (
	"slices"
	"strings"
	"testing"
)

func TestFleetSidekicksFollowTheirInstances(t *testing.T) {
	c := newThreeNodes(t)
	c.write("environment", "# On each node\nGREETING=hello $(there) *\r\nQUOTED=\"a b\"\n")
	c.write("web@.service", `[Unit]
After=docker.service
Requires=docker.service
[Service]
Environment="WORDS=one two"
EnvironmentFile=`+c.path("environment")+`
EnvironmentFile=-/no/such/file
WorkingDirectory=`+c.dir+`
ExecStartPre=-/bin/false
ExecStartPre=/bin/sh -c 'printf "%%s\\n" "$$@" >>args.%i' sh %n %N %p $WORDS ${WORDS} ${GREETING} ${QUOTED} ${COREOS_PRIVATE_IPV4}
ExecStart=/bin/sleep \
  600
ExecStop=/bin/sh -c "echo %H >stopped.%i"
[X-Fleet]
Conflicts=web@*.service
`)
	c.write("announce@.service", `[Unit]
After=web@%i.service
BindsTo=web@%i.service
[Service]
ExecStart=/bin/sleep 600
[X-Fleet]
MachineOf=web@%i.service
`)
	files := []string{"web@1.service", "web@2.service", "web@3.service", "announce@{1..3}.service"}
	c.run(0, append([]string{"apply", "--state", "stopped", "--wait"}, files...)...)
	if got := c.lines("args.2"); len(got) > 0 {
		t.Errorf("a unit that was only stored has run: %q", got)
	}
	c.run(0, append([]string{"apply", "--wait"}, files...)...).says("docker.service is not among these units")
	var homes []string
	for _, instance := range []string{"1", "2", "3"} {
		home := c.awaitRunning("web@"+instance, 1)[0]
		c.awaitOn("announce@"+instance, home)
		homes = append(homes, home)
	}
	if !slices.Equal(slices.Sorted(slices.Values(homes)), []string{"n1", "n2", "n3"}) {
		t.Errorf("the instances are on %v", homes)
	}
	want := []string{
		"web@2.service", "web@2", "web", "one", "two", "one two", "hello $(there) *", "a b",
		"127.0.0." + strings.TrimPrefix(homes[1], "n"),
	}
	if got := c.lines("args.2"); !slices.Equal(got, want) {
		t.Errorf("the arguments are %q, not %q", got, want)
	}

	c.write("kept.yaml", c.run(0, append([]string{"convert"}, files...)...).stdout.String())
	if applied := c.run(0, "apply", "kept.yaml").stdout.String(); strings.Count(applied, "unchanged") != 6 {
		t.Errorf("what convert printed is not what was applied:\n%s", applied)
	}

	c.run(0, "stop", "web@2.service")
	c.awaitLines("stopped.2", 1)
	if got := c.lines("stopped.2")[0]; got != homes[1] {
		t.Errorf("ExecStop ran on %s, not %s", got, homes[1])
	}
	c.awaitRunning("announce@2", 0)
	c.run(0, "load", "web@2")
	if got := c.lines("args.2"); len(got) != len(want) {
		t.Errorf("loading it ran ExecStartPre again: %q", got)
	}
	c.run(0, "start", "web@2")
	c.awaitOn("announce@2", c.awaitRunning("web@2", 1)[0])

	c.write("own.yaml", "troupe: 1\nservices: {web@2.service: {command: [sleep, '600'], state: stopped}}\n")
	c.run(0, "apply", "own.yaml")
	if removed := c.run(0, "rm", "web@2.service").stdout.String(); !strings.Contains(removed, "web@2.service") {
		t.Errorf("a service that has the whole name was passed over:\n%s", removed)
	}
}

func TestPeriodicNomadJobRunsAgainAndAgain(t *testing.T) {
	c := newThreeNodes(t)
	c.write("report.nomad", `variable "out" {}
job "report" {
  type = "batch"
  periodic {
    cron             = "* * * * * * *"
    prohibit_overlap = true
  }
  group "report" {
    network {
      port "stats" {}
    }
    task "fetch" {
      driver = "raw_exec"
      lifecycle { hook = "prestart" }
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $NOMAD_TASK_NAME >${NOMAD_ALLOC_DIR}/fetched"]
      }
    }
    task "write" {
      driver = "raw_exec"
      template {
        destination = "local/write.sh"
        data        = <<-EOT
          #!/bin/sh
          [ {{ env "NOMAD_ADDR_stats" }} = "127.0.0.$${TROUPE_NODE#n}:$TROUPE_PORT_STATS" ] || exit
          echo {{ env "NOMAD_JOB_NAME" }} $(cat $NOMAD_ALLOC_DIR/fetched) $1 >>${var.out}
        EOT
      }
      config {
        command = "write.sh"
        args    = ["${NOMAD_ALLOC_INDEX}"]
      }
    }
  }
}
`)
	c.run(2, "apply", "report.nomad").says("report.nomad:1: the variable out has no value")
	c.run(0, "apply", "--strict", "report.nomad", "--var", "out="+c.path("runs"))
	c.await("two runs", func() bool { return len(c.lines("runs")) >= 2 })
	if got := c.lines("runs")[:2]; !slices.Equal(got, []string{"report fetch 0", "report fetch 0"}) {
		t.Errorf("the runs wrote %q", got)
	}
}

func TestExecStopRunsOnceForAUnitThatEndsByItself(t *testing.T) {
	c := newThreeNodes(t)
	unit := func(name, commands string) {
		c.write(name+".service", "[Service]\nWorkingDirectory="+c.dir+"\n"+commands+`
ExecStop=/bin/sh -c "echo stop >>%N.log"
ExecStopPost=/bin/sh -c "echo post >>%N.log"
`)
	}
	unit("ends", "ExecStart=/bin/true")
	unit("stopped", "ExecStart=/bin/sleep 600")
	unit("unstarted", "ExecStartPre=/bin/false\nExecStart=/bin/true")
	c.run(0, "apply", "ends.service", "stopped.service", "unstarted.service")
	c.awaitRunning("stopped", 1)
	c.run(0, "stop", "stopped")
	logs := map[string][]string{"ends": {"stop", "post"}, "stopped": {"stop", "post"}, "unstarted": {"post"}}
	for name, want := range logs {
		c.await(name+" to end", func() bool { return slices.Contains(c.lines(name+".log"), "post") })
		if got := c.lines(name + ".log"); !slices.Equal(got, want) {
			t.Errorf("%s ran %q, not %q", name, got, want)
		}
	}
}

func TestANomadProcessFindsItsHostVolumeAndKeepsItsStickyDisk(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1", "a2")
	c.write("a2/volumes/books/title", "Emma\n")
	c.write("reader.nomad", `variable "out" {}
job "reader" {
  group "reader" {
    ephemeral_disk { sticky = true }
    volume "books" {
      type   = "host"
      source = "books"
    }
    task "read" {
      driver = "exec"
      volume_mount {
        volume      = "books"
        destination = "books"
      }
      template {
        destination = "local/read.sh"
        data        = <<-EOT
          #!/bin/sh
          printf x | tee -a local/starts >>$NOMAD_ALLOC_DIR/data/starts
          echo $TROUPE_NODE $(cat books/title) $(cat local/starts) $(cat $NOMAD_ALLOC_DIR/data/starts) >>${var.out}
          exec sleep 600
        EOT
      }
      config { command = "read.sh" }
    }
  }
}
`)
	c.run(0, "apply", "reader.nomad", "--var", "out="+c.path("starts"), "--wait")
	c.awaitLines("starts", 1)
	c.run(0, "restart", "reader")
	c.awaitLines("starts", 2)
	if got := c.lines("starts"); !slices.Equal(got, []string{"a2 Emma x x", "a2 Emma xx xx"}) {
		t.Errorf("its starts found %q", got)
	}
}
