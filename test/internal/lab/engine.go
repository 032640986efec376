//go:build system

package lab

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/test/internal/program"
)

// Engine is a Docker engine of one machine's own.
type Engine struct {
	Socket string

	machine *Machine
	daemon  *program.Process
	// cgroup is the parent of its containers' cgroups, beneath the test's own.
	cgroup string
}

// Engine describes an engine on the machine, which has yet to be started.
func (m *Machine) Engine() *Engine {
	l := m.lab
	e := &Engine{
		machine: m, Socket: l.Path(m.Name + ".sock"), cgroup: filepath.Base(filepath.Dir(l.Dir)) + "-" + m.namespace,
	}
	l.Write(m.Name+"-docker.json", fmt.Sprintf(`{"insecure-registries": ["%s/32"]}`, l.Address()))
	l.T.Cleanup(e.remove)
	return e
}

// Start starts the engine, and returns without waiting for it.
func (e *Engine) Start() *Engine {
	l, name := e.machine.lab, e.machine.Name+"-docker"
	// It would otherwise use the machine's own containerd and plugins, and keep a key in /etc.
	const apart = `for d in /run/containerd /run/docker /etc/docker; do mkdir -p $d && mount -t tmpfs tmpfs $d || ` +
		`exit; done; exec dockerd "$@"`
	e.daemon = e.machine.Start("unshare", "--mount", "sh", "-c", apart, "sh",
		"--config-file", l.Path(name+".json"), "--data-root", l.Path(name), "--exec-root", l.Path(name+"-run"),
		"--pidfile", l.Path(name+".pid"),
		"--host", "unix://"+e.Socket, "--iptables=false", "--bridge=none", "--log-level", "warn",
		"--exec-opt", "native.cgroupdriver=cgroupfs", "--cgroup-parent", e.cgroup)
	return e
}

// Stop shuts the engine down, which stops its containers.
func (e *Engine) Stop() { e.daemon.Signal(syscall.SIGTERM).Wait() }

// Command prepares the docker client to run against the engine.
func (e *Engine) Command(args ...string) *program.Process {
	return e.machine.lab.Command("docker", append([]string{"--host", "unix://" + e.Socket}, args...)...)
}

// Docker runs the docker client, and returns the words that it prints.
func (e *Engine) Docker(args ...string) []string {
	return strings.Fields(e.Command(args...).Start().Exits(0).Stdout.String())
}

// Import waits for the engine, and gives it an image of one layer. Each change is a line of a Dockerfile.
func (e *Engine) Import(image string, layer []byte, changes ...string) *Engine {
	l := e.machine.lab
	l.Await("the engine of "+e.machine.Name, func() bool {
		if !e.daemon.Running() {
			l.T.Fatalf("the engine has exited: %s", e.daemon)
		}
		_, err := os.Stat(e.Socket)
		return err == nil
	})
	args := []string{"import", "--change", "ENV PATH=/bin"}
	for _, change := range changes {
		args = append(args, "--change", change)
	}
	p := e.Command(append(args, "-", image)...)
	p.Cmd.Stdin = bytes.NewReader(layer)
	p.Start().Exits(0)
	return e
}

// remove leaves no cgroup behind. Those of v1 are beneath the test's, and those of v2 beside it.
func (e *Engine) remove() {
	e.machine.PowerOff()
	own, _ := os.ReadFile("/proc/self/cgroup") // Without it there are none to remove.
	for line := range strings.Lines(string(own)) {
		dir := strings.SplitN(strings.TrimSpace(line), ":", 3)[2]
		for _, parent := range []string{"*" + dir, "*" + filepath.Dir(dir), "." + dir, "." + filepath.Dir(dir)} {
			groups, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", parent, e.cgroup))
			for _, group := range groups {
				e.removeCgroup(group)
			}
		}
	}
}

// removeCgroup first kills the containers in it, which are on networks of their own and so outlive their machine.
func (e *Engine) removeCgroup(dir string) {
	entries, _ := os.ReadDir(dir) // Two hierarchies may be one.
	for _, entry := range entries {
		if entry.IsDir() {
			e.removeCgroup(filepath.Join(dir, entry.Name()))
		}
	}
	e.machine.lab.Await("the end of "+dir, func() bool {
		for _, line := range program.Lines(filepath.Join(dir, "cgroup.procs")) {
			var pid int
			_, _ = fmt.Sscan(line, &pid)
			if pid > 1 {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have ended.
			}
		}
		err := os.Remove(dir)
		return err == nil || os.IsNotExist(err)
	})
}

// Layer returns a root file system with BusyBox, the user web, and these programs in /bin.
func (l *Lab) Layer(programs ...string) []byte {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		l.Must(archive.WriteHeader(&header))
		_, err := archive.Write(content)
		l.Must(err)
	}
	for _, dir := range []string{"bin/", "etc/", "tmp/"} {
		add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o1777}, nil)
	}
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0::/:/bin/sh\nweb:x:70:71::/:/bin/sh\n"))
	busybox, err := exec.LookPath("busybox")
	l.Must(err)
	for _, path := range append(programs, busybox) {
		content, err := os.ReadFile(path)
		l.Must(err)
		add(tar.Header{Name: "bin/" + filepath.Base(path), Mode: 0o755}, content)
	}
	for _, applet := range slices.DeleteFunc(strings.Fields(l.feed("", busybox, "--list")), func(name string) bool {
		return name == "busybox"
	}) {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}, nil)
	}
	l.Must(archive.Close())
	return layer.Bytes()
}
