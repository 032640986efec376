package follow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// positionAge is how long a position outlasts its last use, among those of clusters.
const positionAge = 90 * 24 * time.Hour

// Positions is a directory with a file for each job, which says what has been printed of it. Nothing there is synced.
// A file that is lost, stale or torn only makes a later run repeat something, so failures to keep one are ignored.
type Positions struct {
	Dir string
	// Cluster tells a cluster's files from those of others. It is empty if the directory is that of one cluster.
	Cluster string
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
