package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Process is a program that the lab has started.
type Process struct {
	*exec.Cmd
	// LogPath has what it wrote to standard error, and to standard output unless that was taken.
	LogPath string
	ended   chan struct{}
}

// Start runs a command, with its output in a log of that name.
func (l *Lab) Start(name string, command *exec.Cmd) (*Process, error) {
	p := &Process{Cmd: command, LogPath: filepath.Join(l.Dir, name+".log"), ended: make(chan struct{})}
	log, err := os.OpenFile(p.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command.Stderr = log
	if command.Stdout == nil {
		command.Stdout = log
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = command.Wait() // Alive tells of an end that was not asked for.
		close(p.ended)
	}()
	l.processes = append(l.processes, p)
	return p, nil
}

// Kill sends SIGKILL, and waits for the end.
func (p *Process) Kill() {
	_ = p.Process.Kill() // It fails only if the process has ended.
	<-p.ended
}

// Alive returns an error, with the end of the log, if the process has ended.
func (p *Process) Alive() error {
	select {
	case <-p.ended:
		log, _ := os.ReadFile(p.LogPath)
		return fmt.Errorf("%s ended with %v:\n%s", filepath.Base(p.Path), p.ProcessState, log[max(len(log)-2000, 0):])
	default:
		return nil
	}
}

// ProcField returns the number after a name in one of a process's files in /proc, such as "Pss" in
// "smaps_rollup" or "VmHWM" in "status". Sizes there are in KiB.
func ProcField(pid int, file, name string) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == name+":" {
			return strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return 0, fmt.Errorf("/proc/%d/%s has no %s", pid, file, name)
}

// CPU returns the processor time that the process has used.
func (p *Process) CPU() (time.Duration, error) {
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Process.Pid))
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(text[strings.LastIndexByte(string(text), ')')+1:]))
	var ticks int64
	for _, field := range []string{fields[userTime], fields[systemTime]} {
		n, err := strconv.ParseInt(field, 10, 64)
		if err != nil {
			return 0, err
		}
		ticks += n
	}
	return time.Duration(ticks) * tick, nil
}
