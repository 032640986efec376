//go:build system

package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/troupe/troupe/test/internal/program"
)

// Machine is a network namespace with loopback and eth0. It shares its files and cgroups with the test.
type Machine struct {
	// Name is the name of the machine, of its daemon, and of that daemon's data directory within the lab's.
	Name    string
	Address string
	// Program is the troupe that its daemon is started from.
	Program string
	// Daemon is the latest run of its server or agent.
	Daemon *program.Process

	lab        *Lab
	namespace  string
	daemonArgs []string
}

// Machine returns the machine of a name, which it makes if there is none.
func (l *Lab) Machine(name string) *Machine {
	for _, m := range l.machines {
		if m.Name == name {
			return m
		}
	}
	host := len(l.machines) + 2
	m := &Machine{Name: name, Address: l.host(host), Program: l.Program, lab: l}
	m.namespace = fmt.Sprintf("m%d-%d", l.number, host)
	l.feed(fmt.Sprintf(
		"netns add %[1]s\nlink add %[1]s type veth peer name eth0 netns %[1]s\nlink set %[1]s master %s up\n",
		m.namespace, l.bridge()), "ip", "-batch", "-")
	l.machines = append(l.machines, m)
	m.feed(fmt.Sprintf("address add %s/24 dev eth0\nlink set eth0 up\nlink set lo up\n", m.Address), "ip",
		"-batch", "-")
	return m
}

func (m *Machine) enter(name string, args []string) []string {
	return append([]string{"--net=" + filepath.Join(namespacesDir, m.namespace), name}, args...)
}

func (m *Machine) feed(input, tool string, args ...string) {
	m.lab.feed(input, "nsenter", m.enter(tool, args)...)
}

// Command prepares any program to run on the machine.
func (m *Machine) Command(name string, args ...string) *program.Process {
	return m.lab.Command("nsenter", m.enter(name, args)...)
}

// Start starts any program on the machine. Its output is shown if the test fails.
func (m *Machine) Start(name string, args ...string) *program.Process {
	p := m.Command(name, args...).Start()
	m.lab.mu.Lock()
	defer m.lab.mu.Unlock()
	m.lab.daemons = append(m.lab.daemons, p)
	return p
}

// Launch starts the machine's daemon: "server", "agent" or "dev", with flags beside its name and data directory.
func (m *Machine) Launch(role string, flags ...string) *program.Process {
	m.daemonArgs = []string{role, "--data-dir", m.Name, "--name", m.Name}
	return m.Restart(flags...)
}

// Restart starts the daemon again as it was started before, with any further flags, which it keeps.
func (m *Machine) Restart(flags ...string) *program.Process {
	m.daemonArgs = append(m.daemonArgs, flags...)
	m.Daemon = m.Start(m.Program, m.daemonArgs...)
	return m.Daemon
}

// Kill kills the daemon alone.
func (m *Machine) Kill() { m.Daemon.Signal(syscall.SIGKILL).Wait() }

// Processes returns the IDs of all the processes on the machine.
func (m *Machine) Processes() []int {
	var pids []int
	for field := range strings.FieldsSeq(m.lab.feed("", "ip", "netns", "pids", m.namespace)) {
		pid, err := strconv.Atoi(field)
		m.lab.Must(err)
		pids = append(pids, pid)
	}
	return pids
}

// Keeper returns the ID of the machine's keeper, or zero.
func (m *Machine) Keeper() int {
	for _, pid := range m.Processes() {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if args := strings.Split(string(command), "\x00"); len(args) > 1 && args[1] == "keeper" {
			return pid
		}
	}
	return 0
}

// PowerOff kills every process on the machine. None sees another's end, since all are stopped first.
func (m *Machine) PowerOff() {
	m.lab.Await("the end of every process on "+m.Name, func() bool {
		pids := m.Processes()
		for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
			for _, pid := range pids {
				_ = syscall.Kill(pid, signal) // It may have ended.
			}
		}
		return len(pids) == 0
	})
	if m.Daemon != nil {
		m.Daemon.Wait()
	}
}
