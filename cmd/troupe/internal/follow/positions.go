package follow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

const (
	// positionAge is how long a position outlasts its last use, among those of clusters.
	positionAge = 90 * 24 * time.Hour
	// maxFileMarks is how many files a position remembers having been printed to.
	maxFileMarks = 16
	// A write that a kill has torn ends at the edge of a page, which is a multiple of this.
	blockBytes = 512
)

// Positions is a directory with a file for each job, which says what has been printed of it. Nothing there is synced.
// A file that is lost, stale or torn only makes a later run repeat something, so failures to keep one are ignored.
type Positions struct {
	Dir string
	// Cluster tells a cluster's files from those of others. It is empty if the directory is that of one cluster.
	Cluster string
}

// record is the content of a job's file.
type record struct {
	Iteration uint32 `json:"iteration"`
	checkpoint
	// Files has the sizes at which the output left the regular files that it went to, the latest last.
	Files []fileMark `json:"files,omitempty"`
	// Writing is set while a write to the last of Files is under way. It has the size that the file will have.
	Writing *pendingWrite `json:"writing,omitempty"`
}

// checkpoint is how far the output had come at one moment.
type checkpoint struct {
	// Position is a delivery.Position.
	Position json.RawMessage `json:"position,omitempty"`
	Piece    *piece          `json:"piece,omitempty"`
}

type pendingWrite struct {
	checkpoint
	Size int64 `json:"size"`
}

// positionFile is a job's file, which one run has at a time. A nil one keeps nothing.
type positionFile struct{ file *os.File }

// open returns a job's file and what it says of an iteration.
func (p *Positions) open(job uint64, iteration uint32) (*positionFile, record) {
	fresh := record{Iteration: iteration}
	if p == nil || os.MkdirAll(p.Dir, 0o700) != nil {
		return nil, fresh
	}
	file, err := os.OpenFile(filepath.Join(p.Dir, fmt.Sprint(p.Cluster, "job-", job)), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fresh
	}
	// A second run that follows the same job at the same time has a reader of its own, who gets everything.
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		_ = file.Close()
		return nil, fresh
	}
	text, _ := io.ReadAll(file)
	line, _, _ := bytes.Cut(text, []byte("\n"))
	sum, body, _ := bytes.Cut(line, []byte(" "))
	var found record
	if string(sum) != checksum(body) || json.Unmarshal(body, &found) != nil || found.Iteration != iteration {
		found = fresh
	}
	return &positionFile{file}, found
}

// Prune deletes the files that have not been used for a long time.
func (p *Positions) Prune() {
	entries, _ := os.ReadDir(p.Dir)
	for _, entry := range entries {
		info, err := entry.Info()
		ours, _ := filepath.Match("*job-[0-9]*", entry.Name())
		if err == nil && ours && info.Mode().IsRegular() && time.Since(info.ModTime()) > positionAge {
			_ = os.Remove(filepath.Join(p.Dir, entry.Name()))
		}
	}
}

func checksum(body []byte) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE(body)) }

// save overwrites the record in place. What a longer one left after the line feed is never read.
func (f *positionFile) save(r record) {
	if f == nil {
		return
	}
	body, err := json.Marshal(r)
	if err == nil {
		_, err = f.file.WriteAt(fmt.Appendf(nil, "%s %s\n", checksum(body), body), 0)
	}
	if err != nil {
		_ = f.file.Truncate(0)
	}
}

func (f *positionFile) close() {
	if f != nil {
		_ = f.file.Close()
	}
}

// mark notes the size of a regular file that the output goes to.
func (r *record) mark(file fileMark, size int64) {
	file.Size = size
	r.Files = append(slices.DeleteFunc(r.Files, file.isLike), file)
	r.Files = r.Files[max(len(r.Files)-maxFileMarks, 0):]
}

// resume makes a record agree with a destination. If that is a file to which the output has gone before, its size
// tells what it really has.
func (r *record) resume(to *Destination) {
	writing := r.Writing
	r.Writing = nil
	at := -1
	if to.file != nil {
		at = slices.IndexFunc(r.Files, to.file.isLike)
	}
	if at < 0 || at < len(r.Files)-1 {
		r.Piece = r.Piece.elsewhere()
		writing = nil
	}
	if at < 0 {
		return
	}
	before, size := r.Files[at].Size, to.file.Size
	switch {
	case size < before:
		// The shell has truncated it.
		*r = record{Iteration: r.Iteration}
	case writing == nil || size == before:
	case size == writing.Size:
		r.checkpoint = writing.checkpoint
		r.Files[at].Size = size
	case size < writing.Size && size%blockBytes == 0 && size == to.size():
		// If this fails, the torn write is repeated.
		_ = to.truncate(before)
	}
}
