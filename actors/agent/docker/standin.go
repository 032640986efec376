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
)

// A stand-in is a process that looks after the containers from the end of a driver's process until the next driver
// opens the directory. It records how they end, which cannot be told once the engine or the machine has restarted.
// If no driver can follow, it removes them.
//
// Only one of the two may use the directory. Each takes its own lock before it looks at the other's: a stand-in
// that finds a driver exits, and a driver that finds a stand-in kills it.

const (
	driverLock  = "driver.lock"
	standInLock = "stand-in.lock"
)

// waitingStandIn is a shell that becomes the stand-in when its input is closed. It costs little memory until then.
type waitingStandIn struct {
	process *os.Process
	input   io.Closer
}

// readyStandIn has a stand-in wait, if there is to be one and none does. The caller has mu.
func (d *Driver) readyStandIn() {
	if d.standIn != nil || len(d.config.MonitorCommand) == 0 {
		return
	}
	task := []string{"watch", string(d.dir)}
	if d.config.Ephemeral {
		task = []string{"remove", d.memory.owner}
	}
	args := slices.Concat([]string{"-c", `read -r _; exec "$@"`, "sh"}, d.config.MonitorCommand, task, d.config.Sockets)
	shell := exec.Command("/bin/sh", args...)
	// It must outlive a signal to the agent's group, and needs none of the agent's variables.
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	shell.Dir, shell.Env = "/", []string{"PATH=" + os.Getenv("PATH")}
	input, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		d.config.Logger.Warn("nothing will look after the containers while the agent is down", "error", err)
		return
	}
	waiting := &waitingStandIn{shell.Process, input}
	d.standIn = waiting
	go func() {
		_ = shell.Wait() // However it has ended, the next task needs another.
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.standIn == waiting {
			d.standIn = nil
		}
	}()
}

// handOver lets go of the directory, and starts the stand-in or does without it.
func (d *Driver) handOver(needed bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lock != nil {
		d.lock.Close()
		d.lock = nil
	}
	switch {
	case d.standIn == nil:
	case needed:
		d.standIn.input.Close()
	default:
		_ = d.standIn.process.Kill() // It may have ended.
	}
}

// takeOver locks the directory for the driver, and ends any stand-in. The caller has mu.
func (d *Driver) takeOver(ctx context.Context) (err error) {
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
		pid, held, err := lockHolder(filepath.Join(string(d.dir), standInLock))
		if err == nil && !held {
			d.lock = lock
			return nil
		}
		// One in another namespace has no number here, and exits when it sees the driver's lock.
		if err == nil && pid > 0 {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if err != nil || !pause(ctx, 5*time.Millisecond) {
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

// RunMonitor is the whole of the program that [Config.MonitorCommand] names. It takes the arguments that the driver adds.
func RunMonitor(args []string) error {
	switch {
	case len(args) > 2 && args[0] == "watch":
		return watchUntilReplaced(args[1], args[2:])
	case len(args) > 2 && args[0] == "remove":
		return removeAllOf(args[1], args[2:])
	}
	return errors.New("only an agent runs this command")
}

// watchUntilReplaced is a driver that is given no tasks, until those that it has adopted have ended.
func watchUntilReplaced(dir string, sockets []string) error {
	lock, err := takeLock(filepath.Join(dir, standInLock))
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
	defer d.halt()
	d.standingIn = true
	if _, err := d.Open(d.life); err != nil {
		return err
	}
	for len(d.activeRecords()) > 0 && wanted() {
		time.Sleep(time.Second)
	}
	return nil
}

// removeAllOf removes the containers, scratch volumes and networks that a driver has left.
func removeAllOf(owner string, sockets []string) error {
	d := &Driver{engine: engine.New(sockets), memory: &memory{owner: owner}}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	// The engine may still be making a container that the driver had asked for, so one pass is not enough.
	var err error
	for range 3 {
		err = d.tidy(ctx)
		pause(ctx, time.Second)
	}
	return err
}
