package host

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc, in nanoseconds, on every architecture that Go supports.
const tick = 10_000_000

const uptimeClock = unix.CLOCK_BOOTTIME

// BootID names this boot of the machine.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

// Now is no later than the Start of any process created after the call.
func Now() uint64 { return uint64(Uptime() / tick) }

// Find describes a process, if it exists.
func Find(pid int) (Process, bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name before these fields is in brackets, and may contain anything.
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if len(fields) < 20 {
		return Process{}, false
	}
	p := Process{PID: pid, Zombie: fields[0] == "Z" || fields[0] == "X", Stopped: fields[0] == "T"}
	p.Name = string(stat[bytes.IndexByte(stat, '(')+1 : nameEnd])
	p.Parent, _ = strconv.Atoi(fields[1])
	p.Group, _ = strconv.Atoi(fields[2])
	p.Session, _ = strconv.Atoi(fields[3])
	p.Start, _ = strconv.ParseUint(fields[19], 10, 64)
	return p, true
}

// All describes every process that can be seen.
func All() (all []Process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := Find(pid); ok {
				all = append(all, p)
			}
		}
	}
	return all
}

func environment(pid int) []byte {
	block, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return block
}

// procField returns the words that follow a label in a file of /proc, up to the end of its line.
func procField(pid int, file, label string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file)
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// InnerPID returns the PID that a process has in its own namespace, or zero if it has ended.
func InnerPID(pid int) (inner int) {
	for _, number := range procField(pid, "status", "NSpid:") {
		inner, _ = strconv.Atoi(number) // the innermost namespace is last
	}
	return inner
}

// ExecutablePath returns the path by which to run a program. That is the path given, unless it was this process's own
// program and has been deleted.
func ExecutablePath(path string) string {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return path
	}
	if own, _ := os.Executable(); own != path {
		return path
	}
	return "/proc/self/exe"
}

// AdoptOrphans makes this process the parent of every descendant that loses its own.
func AdoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

var orphansPath = "/proc/self/task/" + strconv.Itoa(os.Getpid()) + "/children"

// Orphans lists the orphans that this process has adopted, at a cost that depends only on their number. The kernel
// makes them children of the main thread, which has no others because GoOnForkThread avoids it. The result is false on
// a kernel that does not list a thread's children.
func Orphans() ([]int, bool) {
	pids, err := readPIDs(orphansPath)
	return pids, err == nil
}

var listsChildren = sync.OnceValue(func() bool {
	_, listed := Orphans()
	return listed
})

// Children returns a function that lists the children of any process. It is good for a moment only.
func Children() func(pid int) []int {
	if !listsChildren() {
		return childrenByScan()
	}
	return func(pid int) (children []int) {
		dir := "/proc/" + strconv.Itoa(pid) + "/task/"
		threads, _ := os.ReadDir(dir) // it may have ended
		for _, thread := range threads {
			pids, _ := readPIDs(dir + thread.Name() + "/children")
			children = append(children, pids...)
		}
		return children
	}
}

func readPIDs(path string) (pids []int, err error) {
	list, err := readProcFile(path)
	for field := range bytes.FieldsSeq(list) {
		if pid, err := strconv.Atoi(string(field)); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

// readProcFile is os.ReadFile without the system calls that a file of /proc has no use for. They would take most of
// the time, and the orphans are listed at the end of every task.
func readProcFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var content []byte
	var buffer [4096]byte
	for {
		n, err := unix.Read(fd, buffer[:])
		if n <= 0 {
			return content, err
		}
		content = append(content, buffer[:n]...)
	}
}

// GoOnForkThread runs fork on a thread of its own, whose children start with no signal blocked.
func GoOnForkThread(fork func()) {
	placed := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// While this goroutine holds the main thread, the next cannot land on it.
			GoOnForkThread(fork)
			runtime.UnlockOSThread()
			close(placed)
			return
		}
		_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil) // fails only for a bad first argument
		close(placed)
		fork()
	}()
	<-placed
}

func pipeClosedOnExec(ends []int) error { return unix.Pipe2(ends, unix.O_CLOEXEC) }

// EnlargePipe makes a pipe hold MaxPipe bytes, and reports whether it could.
func EnlargePipe(fd int) bool {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, MaxPipe)
	return err == nil
}
