package keeper

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	// recordHeader is the size of the length and the checksum that precede each record.
	recordHeader = 8
	// maxStaleRecords is how many outdated records the file may have, beyond one for each that is current.
	maxStaleRecords = 8192
	// rewriteInterval is the least time between attempts to rewrite a file that could not be written.
	rewriteInterval = time.Second
)

// stateFile is the log of changes that a keeper leaves for the next. It is never synced. A task whose record is
// missing from it is reported as lost, because the next keeper is another instance.
type stateFile struct {
	path  string
	owner *wire.Owner
	// file is nil after a failed write, until the next rewrite.
	file    *os.File
	records int
	retryAt time.Time
	closed  bool
}

func (t *task) record() *wire.Record {
	held := &wire.Held{Status: t.status}
	switch {
	case t.ended():
	case t.recovered != nil:
		held = t.recovered
	case t.sandbox != nil:
		held.SecretFiles = t.sandbox.transient
		held.Cleanup = t.cleanup
		if t.main != nil && t.main.start != 0 {
			held.Process = &wire.Process{Pid: int64(t.main.pid), Start: t.main.start}
		}
	}
	return &wire.Record{Kind: &wire.Record_Held{Held: held}}
}

// record appends a change that has been made to the state file. Tasks carry on if that fails.
func (k *keeper) record(record *wire.Record) {
	s := k.state
	if s.closed {
		return
	}
	if (s.file == nil || s.records > 2*len(k.held)+maxStaleRecords) && time.Now().After(s.retryAt) {
		k.rewriteState()
	}
	if s.file == nil {
		return
	}
	s.records++
	if _, err := s.file.Write(appendRecord(nil, record)); err != nil {
		k.log.Warn("cannot write the state file", "error", err)
		s.file.Close()
		s.file = nil
	}
}

// rewriteState replaces the file with one that says only what is held now.
func (k *keeper) rewriteState() {
	s := k.state
	if !k.ownsDir() {
		s.retryAt = time.Now().Add(rewriteInterval)
		return
	}
	data := appendRecord(nil, &wire.Record{Kind: &wire.Record_Owner{Owner: s.owner}})
	for _, t := range k.held {
		if t.status != nil {
			data = appendRecord(data, t.record())
		}
	}
	file, err := replaceFile(s.path, data)
	if err != nil {
		k.log.Warn("cannot rewrite the state file", "error", err)
		s.retryAt = time.Now().Add(rewriteInterval)
		return
	}
	s.file.Close() // it may be nil
	s.file = file
	s.records = len(k.held)
}

func (s *stateFile) close() {
	s.closed = true
	s.file.Close() // it may be nil
}

// replaceFile returns the new file, open at its end. It does not sync, since it runs under the keeper's lock and a busy
// disk must not hold up the lease. That rules out atomicfile and renameio, which always sync and close the file.
func replaceFile(path string, data []byte) (*os.File, error) {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err = file.Write(data); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

func appendRecord(data []byte, record *wire.Record) []byte {
	body, _ := proto.Marshal(record) // only invalid UTF-8 could fail, and every reason is cleaned
	data = binary.LittleEndian.AppendUint32(data, uint32(len(body)))
	data = binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(body))
	return append(data, body...)
}

// readRecords returns a file's records, up to the first that is torn or damaged.
func readRecords(path string) ([]*wire.Record, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []*wire.Record
	for len(data) >= recordHeader {
		size, sum := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
		data = data[recordHeader:]
		if size == 0 || int64(size) > int64(len(data)) || crc32.ChecksumIEEE(data[:size]) != sum {
			break
		}
		record := &wire.Record{}
		if err := proto.Unmarshal(data[:size], record); err != nil {
			break
		}
		records = append(records, record)
		data = data[size:]
	}
	return records, nil
}

// savedState is what the records of a state file add up to.
type savedState struct {
	owner *wire.Owner
	held  map[layout.Key]*wire.Held
	// closed is set if the keeper exited and left no process behind.
	closed bool
}

func readState(path string) (savedState, error) {
	records, err := readRecords(path)
	saved := savedState{held: map[layout.Key]*wire.Held{}}
	for _, record := range records {
		switch kind := record.Kind.(type) {
		case *wire.Record_Owner:
			saved.owner = kind.Owner
		case *wire.Record_Held:
			saved.held[layout.KeyOf(kind.Held.Status.GetTask())] = kind.Held
		case *wire.Record_Released:
			for _, ref := range kind.Released.Tasks {
				delete(saved.held, layout.KeyOf(ref))
			}
		case *wire.Record_Closed:
			saved.closed = true
		}
	}
	return saved, err
}
