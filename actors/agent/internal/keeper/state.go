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
)

const (
	// A record is preceded by its length and its checksum.
	frameHeader = 8
	// slack is how many outdated records the file may have, beyond one for each that is current.
	slack = 8192
	// retryPause is the least time between attempts to rewrite a file that could not be written.
	retryPause = time.Second
)

// stateFile is what a keeper leaves for the next. It is never synced, and no guarantee rests on it:
// a task that it has lost is reported as lost, because the next keeper is another instance.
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
	if t.inherited != nil && !t.ended() {
		return &wire.Record{Kind: &wire.Record_Held{Held: t.inherited}}
	}
	held := &wire.Held{Status: t.status}
	if !t.ended() && t.start != 0 {
		held.Process = &wire.Process{Pid: int64(t.pid), Start: t.start}
	}
	if !t.ended() && t.habitat != nil {
		held.SecretFiles, held.Cleanup = t.habitat.transient, t.cleanup
	}
	return &wire.Record{Kind: &wire.Record_Held{Held: held}}
}

// record writes down a change that has been made. Tasks carry on if that fails.
func (k *keeper) record(record *wire.Record) {
	s := k.state
	if s.closed {
		return
	}
	if (s.file == nil || s.records > 2*len(k.held)+slack) && time.Now().After(s.retryAt) {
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
		s.retryAt = time.Now().Add(retryPause)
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
		s.retryAt = time.Now().Add(retryPause)
		return
	}
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.records = file, len(k.held)
}

func (s *stateFile) close() {
	s.closed = true
	if s.file != nil {
		s.file.Close()
	}
}

// replaceFile returns the new file, open at its end.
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
	for len(data) >= frameHeader {
		size, sum := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
		data = data[frameHeader:]
		if size == 0 || int64(size) > int64(len(data)) {
			break
		}
		record := &wire.Record{}
		if crc32.ChecksumIEEE(data[:size]) != sum || proto.Unmarshal(data[:size], record) != nil {
			break
		}
		records, data = append(records, record), data[size:]
	}
	return records, nil
}
