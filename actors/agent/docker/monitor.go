package docker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/internal/retry"
)

// A monitor is a process that looks after the containers from the end of a driver's process until the next driver opens
// the directory. It records how they end, which cannot be told once the engine or the machine has restarted. If no
// driver can follow, it removes them.
//
// Only one of the two may use the directory. Each takes its own lock before it looks at the other's: a monitor that
// finds a driver exits, and a driver that finds a monitor kills it.

// Drivers and monitors of different releases meet during an upgrade, so these names and the arguments cannot change.
const (
	driverLock  = "driver.lock"
	monitorLock = "stand-in.lock"
)

// waitingMonitor is a shell that becomes the monitor when its input is closed. It costs little memory until then.
type waitingMonitor struct {
	process *os.Process
	input   io.Closer
}

// prepareMonitor starts the waiting shell, unless there is one or no monitor is configured. The caller holds mu.
func (d *Driver) prepareMonitor() {
	if d.monitor != nil || len(d.config.MonitorCommand) == 0 {
		return
	}
	mode := []string{"watch", string(d.dir)}
	if d.config.Ephemeral {
		mode = []string{"remove", d.store.owner}
	}
	args := slices.Concat([]string{"-c", `read -r _; exec "$@"`, "sh"}, d.config.MonitorCommand, mode, d.config.Sockets)
	shell := exec.Command("/bin/sh", args...)
	// It must outlive a signal to the agent's group, and needs none of the agent's variables.
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	shell.Dir = "/"
	shell.Env = []string{"PATH=" + os.Getenv("PATH")}
	input, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		d.config.Logger.Warn("nothing will look after the containers while the agent is down", "error", err)
		return
	}
	waiting := &waitingMonitor{shell.Process, input}
	d.monitor = waiting
	go func() {
		_ = shell.Wait() // However it has ended, the next task needs another.
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.monitor == waiting {
			d.monitor = nil
		}
	}()
}

// releaseMonitor unlocks the directory. It lets the monitor run if that is needed, and otherwise kills it.
func (d *Driver) releaseMonitor(needed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		d.lock.Close()
		d.lock = nil
	}
	switch {
	case d.monitor == nil:
	case needed:
		d.monitor.input.Close()
	default:
		_ = d.monitor.process.Kill() // It may have ended.
	}
}

// replaceMonitor locks the directory for the driver, and kills any monitor. The caller holds mu.
func (d *Driver) replaceMonitor(ctx context.Context) (err error) {
	if d.lock != nil || len(d.config.MonitorCommand) == 0 || d.config.Ephemeral {
		return nil
	}
	if err := os.MkdirAll(string(d.dir), 0o700); err != nil {
		return err
	}
	lock, err := takeLock(filepath.Join(string(d.dir), driverLock))
	if err != nil {
		return err
	}
	for {
		pid, held, err := lockHolder(filepath.Join(string(d.dir), monitorLock))
		if err == nil && !held {
			d.lock = lock
			return nil
		}
		// One in another namespace has no PID here, and exits when it sees the driver's lock.
		if err == nil && pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if err != nil || !retry.Sleep(ctx, 5*time.Millisecond) {
			lock.Close()
			return errors.Join(err, ctx.Err())
		}
	}
}

// takeLock returns a file whose lock lasts until it is closed, or its process ends.
func takeLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return file, nil
}

// lockHolder says which other process holds a lock, if any.
func lockHolder(path string) (pid int, held bool, err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	err = syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock)
	return int(lock.Pid), lock.Type != syscall.F_UNLCK, err
}

// RunMonitor is the main function of a monitor. It takes the arguments that the driver adds to [Config.MonitorCommand].
func RunMonitor(args []string) error {
	switch {
	case len(args) > 2 && args[0] == "watch":
		return watchUntilReplaced(args[1], args[2:])
	case len(args) > 2 && args[0] == "remove":
		return removeAllOf(args[1], args[2:])
	}
	return errors.New("only an agent runs this command")
}

// watchUntilReplaced runs a driver that is given no tasks, until those that it has adopted have ended.
func watchUntilReplaced(dir string, sockets []string) error {
	lock, err := takeLock(filepath.Join(dir, monitorLock))
	if err != nil {
		return err
	}
	defer lock.Close()
	wanted := func() bool {
		_, held, err := lockHolder(filepath.Join(dir, driverLock))
		return err == nil && !held
	}
	if !wanted() {
		return nil
	}
	d, err := New(Config{Dir: dir, Sockets: sockets})
	if err != nil {
		return err
	}
	defer d.stopWork()
	d.isMonitor = true
	if _, err := d.Open(d.driverCtx); err != nil {
		return err
	}
	for len(d.activeRecords()) > 0 && wanted() {
		time.Sleep(time.Second)
	}
	return nil
}

// removeAllOf removes the containers, scratch volumes and networks that a driver has left.
func removeAllOf(owner string, sockets []string) error {
	d := &Driver{engine: engine.New(sockets), store: &store{owner: owner}}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	// The engine may still be making a container that the driver had asked for, so one pass is not enough.
	var err error
	for range 3 {
		err = d.collectGarbage(ctx)
		retry.Sleep(ctx, time.Second)
	}
	return err
}
