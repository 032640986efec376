//go:build system

// Package lab runs the real binary on machines that are network namespaces, for the tests in test/system.
//
// Those tests run in process, mount and network namespaces of their own. So they have no route to
// anything else, their names clash with nobody's, and every process, mount and interface that they
// make ends with them, however they end.
package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

const (
	stageVariable = "TROUPE_LAB_STAGE"
	rootVariable  = "TROUPE_LAB_ROOT"
	namespacesDir = "/run/netns"
)

// Binary is the path of the program under test.
func Binary() string { return filepath.Join(os.Getenv(rootVariable), "bin", "troupe") }

// Main is the whole of a TestMain. It builds the binary, and runs the tests in their namespaces.
func Main(m *testing.M) {
	var status int
	var err error
	switch os.Getenv(stageVariable) {
	case "":
		status, err = runInNamespaces()
	case "init":
		status, err = runInit()
	default:
		status = m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "system tests:", err)
		status = 1
	}
	os.Exit(status)
}

func reexec(stage string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args, cmd.Env, cmd.Stdout, cmd.Stderr = os.Args, append(os.Environ(),
		stageVariable+"="+stage), os.Stdout, os.Stderr
	return cmd
}

func runInNamespaces() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("they make namespaces, so run them as root")
	}
	root, err := os.MkdirTemp("", "lab")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(root)
	// Tasks may run as other users.
	if err := errors.Join(os.Chmod(root, 0o755), os.Setenv(rootVariable, root), program.Build(Binary())); err != nil {
		return 0, err
	}
	if err := cmp.Or(buildRelease(), downloadForWorkspaces()); err != nil {
		return 0, err
	}
	first := reexec("init")
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
	}
	// The first process of a PID namespace cannot see its parent, so a pipe tells it when the parent has ended.
	lifeline, err := first.StdinPipe()
	if err != nil {
		return 0, err
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-interrupts
		lifeline.Close()
	}()
	if err := first.Run(); first.ProcessState == nil {
		return 0, fmt.Errorf("make namespaces: %w", err)
	}
	return first.ProcessState.ExitCode(), nil
}

// downloadForWorkspaces gets the modules that Go needs only in a workspace, since the tests have no network.
func downloadForWorkspaces() error {
	output, err := exec.Command("go", "list", "-C", "../sim/bank", "-deps", "example.com/bank").CombinedOutput()
	if err != nil {
		return fmt.Errorf("download the modules of examples/bank: %w\n%s", err, output)
	}
	return nil
}

// runInit sets the namespaces up, runs the tests and reaps orphans. When it returns, the kernel kills what is left.
func runInit() (int, error) {
	if os.Getpid() != 1 {
		return 0, fmt.Errorf("this process has no namespaces of its own: unset %s", stageVariable)
	}
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return 0, fmt.Errorf("make mounts private: %w", err)
	}
	tests := reexec("tests")
	err := errors.Join(syscall.Mount("proc", "/proc", "proc", 0, ""), os.MkdirAll(namespacesDir, 0o755),
		syscall.Mount("tmpfs", namespacesDir, "tmpfs", 0, ""), exec.Command("ip", "link", "set", "lo", "up").Run())
	if err != nil {
		return 0, err
	}
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case pid == tests.Process.Pid && status.Signaled():
			return 0, fmt.Errorf("their process was ended by a signal: %v", status.Signal())
		case pid == tests.Process.Pid:
			return status.ExitStatus(), nil
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		}
	}
}
