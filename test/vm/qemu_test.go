//go:build vm

package vm

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// kernelOptions turn off what costs much under emulation and matters to no test.
const kernelOptions = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 " +
	"mitigations=off audit=0 init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable"

// accelerator is KVM if the kernel boots with it. Inside another virtual machine, KVM may open and yet not work.
var accelerator = sync.OnceValue(func() string {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	// Without a disk, the kernel gets as far as looking for one, and QEMU exits.
	console, _ := exec.CommandContext(ctx, "qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-nic", "none", "-accel", "kvm", "-m", "256M", "-no-reboot",
		"-serial", "stdio",
		"-kernel", filepath.Join(imageFolder, "kernel"), "-append", "console=ttyS0 quiet panic=-1").Output()
	if strings.Contains(string(console), "Unable to mount root") {
		return "kvm"
	}
	return "tcg"
})

// machine is a running QEMU, and the connection to the guest agent in it.
type machine struct {
	consoleFile string
	conn        net.Conn
	replies     *bufio.Reader
	lastID      int
}

// startMachine starts a guest whose second disk is the file given. It ends with the test.
func startMachine(t *testing.T, secondDisk string) *machine {
	t.Helper()
	// A socket's path must be short, which that of t.TempDir need not be.
	dir, err := os.MkdirTemp("", "vm-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "agent")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()

	m := &machine{consoleFile: filepath.Join(dir, "console")}
	qemu := exec.Command("qemu-system-x86_64",
		"-nodefaults", "-display", "none", "-nic", "none", "-accel", accelerator(), "-smp", "2", "-m", "3G",
		"-kernel", filepath.Join(imageFolder, "kernel"), "-append", kernelOptions,
		"-serial", "file:"+m.consoleFile,
		"-drive", "if=none,id=root,format=raw,snapshot=on,file="+filepath.Join(imageFolder, "disk"),
		"-drive", "if=none,id=second,format=raw,snapshot=on,file="+secondDisk,
		"-device", "nvme,serial=disks", "-device", "nvme-ns,drive=root", "-device", "nvme-ns,drive=second",
		"-chardev", "socket,id=agent,path="+socket,
		"-device", "virtio-serial", "-device", "virtserialport,chardev=agent",
	)
	var complaints strings.Builder
	qemu.Stderr = &complaints
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := qemu.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = qemu.Process.Kill()
		_ = qemu.Wait() // It says only that QEMU was killed.
		if t.Failed() {
			console := m.console()
			t.Logf("QEMU said:\n%s\nthe console ends with:\n%s", &complaints, console[max(0, len(console)-3000):])
		}
	})

	_ = listener.SetDeadline(time.Now().Add(time.Minute))
	m.conn, err = listener.Accept()
	if err != nil {
		t.Fatal("QEMU has not started:", err)
	}
	t.Cleanup(func() { _ = m.conn.Close() })
	m.replies = bufio.NewReader(m.conn)
	return m
}

func (m *machine) console() string {
	text, _ := os.ReadFile(m.consoleFile) // There is none until QEMU has started.
	return string(text)
}

// call makes a request of the guest agent. See https://www.qemu.org/docs/master/interop/qemu-ga-ref.html.
func (m *machine) call(command string, arguments map[string]any, result any, timeout time.Duration) error {
	m.lastID++
	request, err := json.Marshal(map[string]any{"id": m.lastID, "execute": command, "arguments": arguments})
	if err != nil {
		return err
	}
	if err := m.conn.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := m.conn.Write(request); err != nil {
		return err
	}
	for {
		line, err := m.replies.ReadBytes('\n')
		if err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		var reply struct {
			ID     int
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if json.Unmarshal(line, &reply) != nil || reply.ID != m.lastID {
			continue // It answers a request that was given up on.
		}
		if reply.Error != nil {
			return fmt.Errorf("%s: %s", command, reply.Error.Desc)
		}
		return json.Unmarshal(reply.Return, result)
	}
}

func (m *machine) ping() error {
	return m.call("guest-ping", map[string]any{}, &struct{}{}, 2*time.Second)
}

// start starts a program in the guest, and returns its PID.
func (m *machine) start(input string, path string, args ...string) (int, error) {
	arguments := map[string]any{"path": path, "arg": args, "capture-output": true}
	if input != "" {
		arguments["input-data"] = []byte(input)
	}
	var started struct{ PID int }
	err := m.call("guest-exec", arguments, &started, waitLimit)
	return started.PID, err
}

// wait returns a program's standard output. Its error has the standard error.
func (m *machine) wait(pid int) (string, error) {
	for began := time.Now(); time.Since(began) < waitLimit; {
		// Each question costs the guest time, so a slow program is asked about less often.
		time.Sleep(min(50*time.Millisecond+time.Since(began)/4, time.Second))
		var status struct {
			Exited           bool
			ExitCode, Signal int
			Stdout           []byte `json:"out-data"`
			Stderr           []byte `json:"err-data"`
		}
		if err := m.call("guest-exec-status", map[string]any{"pid": pid}, &status, waitLimit); err != nil {
			return "", err
		}
		if !status.Exited {
			continue
		}
		output := strings.TrimSpace(string(status.Stdout))
		if status.ExitCode != 0 || status.Signal != 0 {
			return output, fmt.Errorf("exit code %d, signal %d\n%s", status.ExitCode, status.Signal, status.Stderr)
		}
		return output, nil
	}
	return "", fmt.Errorf("it has not ended, or has left its output open, after %s", waitLimit)
}
