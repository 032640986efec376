//go:build vm

package vm

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// waitLimit bounds each command and each wait. Emulation on a busy machine is very slow.
const waitLimit = 5 * time.Minute

// The guest has the package under test, and the one to upgrade from, at these paths.
const (
	newPackage = "/opt/packages/new.deb"
	oldPackage = "/opt/packages/old.deb"
)

// prelude begins every script.
const prelude = `set -euo pipefail
export HOME=/root TROUPE_CONFIG=/var/lib/troupe-server/admin.yaml
cd /root
`

// guest is a machine as one test or subtest uses it. Its methods fail that test.
type guest struct {
	*testing.T
	machine *machine
}

// boot starts a guest in which Docker runs, and Troupe is not installed. It makes the test a parallel one.
func boot(t *testing.T) guest {
	t.Helper()
	t.Parallel()
	g := guest{t, startMachine(t, packagesDisk(t))}
	g.awaitBoot()
	t.Cleanup(g.explainFailure)
	g.sh("mkdir /opt/packages; tar -xf /dev/nvme0n2 -C /opt/packages")
	return g
}

// packagesDisk returns a tar file of the packages. The guest reads a disk much faster than its serial port.
func packagesDisk(t *testing.T) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(*packageFolder, "troupe_*_amd64.deb"))
	if len(found) != 1 {
		t.Fatalf("-packages has %d packages, not one: use make test-vm", len(found))
	}
	pack := exec.Command("sh", "-ec", `ln -s "$1" new.deb; ln -s "$2" old.deb; tar -chf disk new.deb old.deb`,
		"sh", found[0], cmp.Or(*upgradeFrom, found[0]))
	pack.Dir = t.TempDir()
	if output, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return filepath.Join(pack.Dir, "disk")
}

func (g guest) awaitBoot() {
	g.Helper()
	g.eventually("the guest to boot", g.machine.ping)
	g.sh("systemctl is-system-running --wait || { systemctl --failed; exit 1; }")
}

func (g guest) explainFailure() {
	if g.Failed() && g.machine.ping() == nil {
		log, _ := g.try(`journalctl --no-hostname -u 'troupe*' -u 'libpod*' | grep -v 'left-over\|unclean\|remains running' |
			tail -n 60 | cut -c8-300; troupe tasks`)
		g.Logf("the end of the units' log, and the tasks:\n%s", log)
	}
}

// run runs a subtest in the same guest.
func (g guest) run(name string, test func(guest)) bool {
	return g.Run(name, func(t *testing.T) { test(guest{t, g.machine}) })
}

// try runs a Bash script as root, and returns its standard output, trimmed. The script stops at its first
// failure. What it leaves in the background must not hold its output open.
func (g guest) try(format string, args ...any) (string, error) {
	pid, err := g.machine.start("", "/bin/bash", "-c", prelude+fmt.Sprintf(format, args...))
	if err != nil {
		return "", err
	}
	return g.machine.wait(pid)
}

// sh is try for a script that must succeed.
func (g guest) sh(format string, args ...any) string {
	g.Helper()
	output, err := g.try(format, args...)
	if err != nil {
		g.Fatalf("%s\n%s\n%v", fmt.Sprintf(format, args...), output, err)
	}
	return output
}

// await repeats a script until it succeeds.
func (g guest) await(format string, args ...any) {
	g.Helper()
	g.eventually(fmt.Sprintf(format, args...), func() error {
		output, err := g.try(format, args...)
		if err != nil {
			return fmt.Errorf("%s\n%w", output, err)
		}
		return nil
	})
}

// eventually repeats a check until it returns nil.
func (g guest) eventually(what string, check func() error) {
	g.Helper()
	deadline := time.Now().Add(waitLimit)
	for {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			g.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(time.Second)
	}
}

// put writes a small file, and makes its directory. A relative path is in /root, where scripts run.
func (g guest) put(path, content string) {
	g.Helper()
	pid, err := g.machine.start(content, "/bin/bash", "-c", prelude+`install -D -m 755 /dev/stdin "$0"`, path)
	if err == nil {
		_, err = g.machine.wait(pid)
	}
	if err != nil {
		g.Fatalf("write %s: %v", path, err)
	}
}

// reboot runs `systemctl reboot`, and returns when the guest is up again.
func (g guest) reboot() {
	g.Helper()
	const lastWords = "reboot: Restarting system"
	before := strings.Count(g.machine.console(), lastWords)
	if _, err := g.machine.start("", "/bin/systemctl", "reboot"); err != nil {
		g.Fatal(err)
	}
	g.eventually("the guest to shut down", func() error {
		if strings.Count(g.machine.console(), lastWords) == before {
			return fmt.Errorf("its console has not said %q", lastWords)
		}
		return nil
	})
	g.awaitBoot()
}

// expect fails the test unless a text has all the parts.
func (g guest) expect(text string, parts ...string) {
	g.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			g.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
