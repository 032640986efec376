package follow

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

// errAddedTo is why the output of a task that was replaced cannot be taken off a file after all.
var errAddedTo = errors.New("a task's output cannot be taken back, since something else has been written after it")

// errAbandoned refuses a write that would come in the middle of a task's output, which a resumed run will continue.
var errAbandoned = errors.New("another job's output was cut short")

// Destination is the console as the output of several jobs shares it.
type Destination struct {
	*console.Console
	// shared says that both streams lead to one file, pipe or terminal.
	shared bool
	// file is nil unless standard output is a regular file. Its size is that from before the run wrote anything.
	file *fileMark
	// appends says that the file was opened as ">>" does it.
	appends bool
	// pipe says that standard output is one, and piped counts the bytes of jobs that have gone into it.
	pipe  bool
	piped atomic.Int64
	// discards says that standard output is a device that keeps and shows nothing, as /dev/null is.
	discards bool
	// turn holds a value while someone writes, or has written only a part of a piece.
	turn chan struct{}
	// abandoned is closed if whoever has the turn will never give it up.
	abandoned chan struct{}
}

// fileMark is a regular file, and the size that it had.
type fileMark struct {
	// ID is its device and inode. Path is empty if the system does not tell it.
	ID   string `json:"id"`
	Path string `json:"path,omitempty"`
	Size int64  `json:"size"`
	// Ending is the checksum of the last bytes before Size. It is empty if they cannot be read.
	Ending string `json:"ending,omitempty"`
}

// endingBytes is how much of a file tells whether it has been written anew.
const endingBytes = 4096

// at returns the mark of the same file at a size, with the bytes that it has now.
func (m fileMark) at(size int64) *fileMark {
	m.Size, m.Ending = size, ""
	file, err := os.Open(m.Path)
	if err != nil {
		return &m
	}
	defer file.Close()
	ending := make([]byte, min(max(size, 0), endingBytes))
	if _, err := file.ReadAt(ending, size-int64(len(ending))); err == nil {
		m.Ending = checksum(ending)
	}
	return &m
}

// extends reports whether a file still has what it had at an earlier mark.
func (m fileMark) extends(earlier fileMark) bool {
	return m.Size >= earlier.Size && (earlier.Ending == "" || m.at(earlier.Size).Ending == earlier.Ending)
}

// isLike reports whether two marks are of one file, or one has taken the other's place.
func (m fileMark) isLike(other fileMark) bool {
	return m.ID == other.ID || m.Path != "" && m.Path == other.Path
}

// sizeNow returns the present size of a mark's file, or -1 if it cannot be found. The mark may be nil.
func (m *fileMark) sizeNow() int64 {
	if m == nil {
		return -1
	}
	info, err := os.Stat(m.Path)
	if err != nil || fileID(info) != m.ID {
		return -1
	}
	return info.Size()
}

func fileID(info os.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%d:%d", stat.Dev, stat.Ino)
}

// NewDestination looks at the console's files. It must be called before anything is written to them.
func NewDestination(to *console.Console) *Destination {
	d := &Destination{Console: to, turn: make(chan struct{}, 1), abandoned: make(chan struct{})}
	out, err := to.Out.File().Stat()
	if err != nil {
		return d
	}
	if other, err := to.Err.File().Stat(); err == nil {
		d.shared = os.SameFile(out, other)
	}
	d.pipe = out.Mode()&os.ModeNamedPipe != 0
	d.discards = out.Mode()&os.ModeCharDevice != 0 && !to.Out.Terminal()
	if out.Mode().IsRegular() {
		d.file = &fileMark{ID: fileID(out), Size: out.Size()}
		d.file.Path, _ = os.Readlink(fmt.Sprint("/proc/self/fd/", to.Out.File().Fd()))
		flags, _ := unix.FcntlInt(to.Out.File().Fd(), unix.F_GETFL, 0)
		d.appends = flags&unix.O_APPEND != 0
	}
	return d
}

func (d *Destination) takeTurn() error {
	select {
	case d.turn <- struct{}{}:
		return nil
	case <-d.abandoned:
		return errAbandoned
	}
}

func (d *Destination) tryTurn() bool {
	select {
	case d.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (d *Destination) giveTurn() { <-d.turn }

func (d *Destination) inTurn(write func() error) error {
	if err := d.takeTurn(); err != nil {
		return err
	}
	defer d.giveTurn()
	return write()
}

// size returns the present size of standard output, or -1 if that is no regular file.
func (d *Destination) size() int64 {
	if d.file == nil {
		return -1
	}
	info, err := d.Out.File().Stat()
	if err != nil {
		return -1
	}
	return info.Size()
}

// truncate takes the last bytes off standard output.
func (d *Destination) truncate(size int64) error {
	if err := d.Out.File().Truncate(size); err != nil {
		return err
	}
	_, err := d.Out.File().Seek(size, io.SeekStart)
	return err
}
