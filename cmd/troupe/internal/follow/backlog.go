package follow

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/pipes"
)

// A run that is cut short watches its pipe for up to readerWait, since the same Ctrl-C may be ending the reader.
const readerWait, readerPoll = 100 * time.Millisecond, 5 * time.Millisecond

// maxBacklogBytes bounds the positions in a backlog. Beyond it, a reader that leaves is given more a second time.
const maxBacklogBytes = 16 << 20

// backlog has a job's checkpoints whose bytes may still wait in a pipe, after the last one whose bytes have all been
// read. If the reader leaves, that one says what was really delivered.
type backlog struct {
	to    *Destination
	marks []pipeMark
}

// pipeMark is a checkpoint, and how many bytes had gone into the pipe by then.
type pipeMark struct {
	checkpoint
	piped int64
}

// add notes a checkpoint whose bytes have just been written, if the destination is a pipe.
func (b *backlog) add(latest checkpoint) {
	if !b.to.pipe {
		return
	}
	piped := b.to.piped.Load()
	full := len(b.marks)*len(latest.Position) > maxBacklogBytes
	if last := len(b.marks) - 1; last > 0 && (full || b.marks[last].piped == piped) {
		b.marks = b.marks[:last]
	}
	b.marks = append(b.marks, pipeMark{latest, piped})
	b.dropRead()
}

func (b *backlog) dropRead() {
	read := b.to.piped.Load()
	read -= int64(pipes.Unread(b.to.Out.File()))
	unread := slices.IndexFunc(b.marks, func(mark pipeMark) bool { return mark.piped > read })
	if unread < 0 {
		unread = len(b.marks)
	}
	b.marks = b.marks[max(unread-1, 0):]
}

// lost returns the checkpoint to go back to, if the reader has left without reading all that it was given.
func (b *backlog) lost(wait time.Duration) (checkpoint, bool) {
	for deadline := time.Now().Add(wait); len(b.marks) > 1; time.Sleep(readerPoll) {
		broken := pipes.Broken(b.to.Out.File())
		b.dropRead()
		if broken {
			return b.marks[0].checkpoint, true
		}
		if !time.Now().Before(deadline) {
			break
		}
	}
	return checkpoint{}, false
}
