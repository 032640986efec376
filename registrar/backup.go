package registrar

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// A backup is a line that names its format, and then parts, each after its length in four bytes: a
// BackupHeader, the chunks of a checkpoint, and an empty one. The SHA-256 of all that ends the file.
const (
	backupPrefix  = "troupe backup, format "
	backupLine    = backupPrefix + "1\n"
	maxBackupPart = 256 << 20
)

// WriteBackup writes a snapshot as a backup.
func WriteBackup(out io.Writer, snapshot *registry.Snapshot, authority []byte, now time.Time) error {
	hash := sha256.New()
	// A buffered writer keeps its first error, and gives it again at the flush.
	buffer := bufio.NewWriterSize(io.MultiWriter(out, hash), chunkBytes)
	part := func(data []byte) error {
		_, err := buffer.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
		return err
	}

	about := &plumbing.BackupHeader{Version: snapshot.Version(), TakenAt: now.UnixNano(), Authority: authority}
	header, err := proto.Marshal(about)
	if err != nil {
		return err
	}
	_, _ = buffer.WriteString(backupLine)
	_ = part(header)
	for chunk := range snapshot.Chunks(chunkBytes) {
		data, err := encode(chunk)
		if err == nil {
			err = part(data)
		}
		if err != nil {
			return err
		}
	}
	_ = part(nil)
	if err := buffer.Flush(); err != nil {
		return err
	}
	_, err = out.Write(hash.Sum(nil))
	return err
}

// ReadBackup reads a whole backup, or refuses it.
func ReadBackup(in io.Reader) (*plumbing.BackupHeader, *registry.Snapshot, error) {
	hash := sha256.New()
	hashed := io.TeeReader(in, hash)
	line := make([]byte, len(backupLine))
	_, err := io.ReadFull(hashed, line)
	if err != nil && !cutShort(err) {
		return nil, nil, err
	}
	if !bytes.HasPrefix(line, []byte(backupPrefix)) {
		return nil, nil, errors.New("it is not a Troupe backup")
	}
	if err == nil && string(line) != backupLine {
		return nil, nil, fmt.Errorf("%w: the backup is of a newer format; use a newer Troupe", storage.ErrUnreadable)
	}

	header := &plumbing.BackupHeader{}
	writer := registry.NewWriter()
	data, err := readPart(hashed)
	if err == nil {
		err = proto.Unmarshal(data, header)
	}
	for err == nil {
		data, err = readPart(hashed)
		if len(data) == 0 {
			break
		}
		var effects *plumbing.Effects
		if effects, err = decode(data); err == nil {
			writer.Replay(effects)
		}
	}
	if err == nil {
		err = checkEnd(in, hash.Sum(nil))
	}
	if cutShort(err) {
		err = errors.New("it is cut short")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("the backup is damaged: %w", err)
	}
	_, snapshot := writer.EndBatch(header.Version)
	return header, snapshot, nil
}

func cutShort(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

// readPart allocates no more than the file really holds, whatever length it claims.
func readPart(in io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(in, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length > maxBackupPart {
		return nil, errors.New("a part has an impossible length")
	}
	var data bytes.Buffer
	if _, err := io.CopyN(&data, in, int64(length)); err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func checkEnd(in io.Reader, sum []byte) error {
	end, err := io.ReadAll(io.LimitReader(in, sha256.Size+1))
	if err == nil && !bytes.Equal(end, sum) {
		return errors.New("it fails its checksum")
	}
	return err
}

// Restore stores a backup's snapshot in an empty log, under a new epoch. It is one record, and so
// is stored whole or not at all.
func Restore(ctx context.Context, store storage.Storage, backup *registry.Snapshot, now time.Time) error {
	snapshot := registry.NewWriterFrom(backup).BeginEpoch(backup.Version(), now)
	whole := &plumbing.Effects{}
	for chunk := range snapshot.Chunks(math.MaxInt) {
		if chunk.Put != nil {
			whole.Put = chunk.Put
		}
		whole.Sections = append(whole.Sections, chunk.Sections...)
	}
	data, err := encode(whole)
	if err != nil {
		return err
	}
	err = store.Append(ctx, 0, storage.Head{Version: snapshot.Version()}, data)
	if errors.Is(err, storage.ErrMismatch) {
		return errors.New("the store holds a cluster already: a backup is restored only into an empty one")
	}
	return err
}
