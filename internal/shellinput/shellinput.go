// Package shellinput tells whether standard input is the script of the shell that started this process.
package shellinput

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	// maxAncestors bounds the search for a shell, past sudo, timeout, subshells and other scripts.
	maxAncestors = 32
	// firstSavedDescriptor is where shells begin to keep the descriptors that a redirection has displaced.
	firstSavedDescriptor = 10
	// forkedWithoutExec is the kernel's PF_FORKNOEXEC, which marks a subshell.
	forkedWithoutExec = 0x40
)

var shells = []string{"sh", "dash", "ash", "bash", "ksh", "mksh", "zsh"}

// IsScript reports whether input is the text of the shell script that runs this command, as in
// `ssh host <deploy.sh` or `curl URL | sh`. Whatever read it would take the rest of the script from the shell.
//
// It answers from /proc. In any doubt, and without /proc, the answer is no.
func IsScript(input *os.File) bool {
	ours, err := input.Stat()
	if err != nil || ours.Mode()&os.ModeCharDevice != 0 {
		return false
	}
	pid := os.Getppid()
	for range maxAncestors {
		caller, err := readProcess(pid)
		if err != nil || !caller.has(0, ours) {
			return false
		}
		// A subshell has its parent's arguments, but may have been given other input, as in `ls | (cat)`.
		if !caller.subshell && readsScriptFromInput(caller.argv) {
			return !caller.hasRedirectedInput(ours)
		}
		pid = caller.parent
	}
	return false
}

// ancestor is what /proc says of a process.
type ancestor struct {
	dir    string
	parent int
	argv   []string
	// A shell with a prompt ignores Ctrl-Z.
	subshell, ignoresCtrlZ bool
}

func readProcess(pid int) (ancestor, error) {
	// These count the fields of proc_pid_stat(5) from the one after the name.
	const parentField, flagsField, ignoredSignalsField = 1, 6, 30
	dir := fmt.Sprintf("/proc/%d", pid)
	stat, err := os.ReadFile(dir + "/stat")
	if err != nil {
		return ancestor{}, err
	}
	cmdline, err := os.ReadFile(dir + "/cmdline")
	if err != nil {
		return ancestor{}, err
	}
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= ignoredSignalsField {
		return ancestor{}, fmt.Errorf("%s/stat has too few fields", dir)
	}
	number := func(field int) uint64 {
		value, _ := strconv.ParseUint(fields[field], 10, 64) // The kernel writes nothing else there.
		return value
	}
	return ancestor{
		dir:          dir,
		parent:       int(number(parentField)),
		argv:         strings.Split(strings.TrimSuffix(string(cmdline), "\x00"), "\x00"),
		subshell:     number(flagsField)&forkedWithoutExec != 0,
		ignoresCtrlZ: number(ignoredSignalsField)&(1<<(syscall.SIGTSTP-1)) != 0,
	}, nil
}

func (a ancestor) has(descriptor int, file os.FileInfo) bool {
	theirs, err := os.Stat(fmt.Sprintf("%s/fd/%d", a.dir, descriptor))
	return err == nil && os.SameFile(theirs, file)
}

// hasRedirectedInput reports whether a shell has put its own input aside to give a command another, as dash does
// for `cmd <file`, and every shell for `{ cmd; } <file`. Only then is the shell's descriptor 0 not its script.
func (a ancestor) hasRedirectedInput(input os.FileInfo) bool {
	entries, err := os.ReadDir(a.dir + "/fd")
	if err != nil {
		return true
	}
	for _, entry := range entries {
		descriptor, _ := strconv.Atoi(entry.Name())
		saved := descriptor >= firstSavedDescriptor && !a.has(descriptor, input)
		if saved && a.maybeDisplacedInput(descriptor, input) {
			return true
		}
	}
	return false
}

// maybeDisplacedInput tells a shell's own input from a displaced output, and from what the shell has inherited.
func (a ancestor) maybeDisplacedInput(descriptor int, input os.FileInfo) bool {
	saved, statErr := os.Stat(fmt.Sprintf("%s/fd/%d", a.dir, descriptor))
	info, infoErr := os.ReadFile(fmt.Sprintf("%s/fdinfo/%d", a.dir, descriptor))
	_, afterLabel, _ := strings.Cut(string(info), "flags:")
	var flags int
	if _, err := fmt.Sscanf(afterLabel, "%o", &flags); err != nil || statErr != nil || infoErr != nil {
		return true
	}
	switch {
	case flags&syscall.O_CLOEXEC == 0, flags&syscall.O_ACCMODE == syscall.O_WRONLY:
		return false
	case flags&syscall.O_ACCMODE == syscall.O_RDONLY:
		return true
	case saved.Mode()&os.ModeSocket != 0:
		// No redirection makes input a socket.
		return input.Mode()&os.ModeSocket == 0
	}
	// It is a terminal, and only a shell with a prompt takes its commands from one.
	return a.ignoresCtrlZ
}

// readsScriptFromInput reports whether these are the arguments of a shell that takes its commands from its input.
func readsScriptFromInput(argv []string) bool {
	if filepath.Base(argv[0]) == "busybox" && len(argv) > 1 {
		argv = argv[1:]
	}
	// A login shell's name begins with a dash.
	if !slices.Contains(shells, strings.TrimPrefix(filepath.Base(argv[0]), "-")) {
		return false
	}
	fromInput := false
	for i := 1; i < len(argv); i++ {
		switch arg := argv[i]; {
		case arg == "--rcfile" || arg == "--init-file":
			i++
		case arg == "-" || arg == "--":
			return fromInput || i == len(argv)-1
		case strings.HasPrefix(arg, "--"):
		case !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+"):
			return fromInput || arg == "/dev/stdin"
		case strings.Contains(arg, "c"):
			return false
		default:
			fromInput = fromInput || strings.Contains(arg, "s")
			if strings.ContainsAny(arg, "oO") {
				i++ // The option's name follows.
			}
		}
	}
	return true
}
