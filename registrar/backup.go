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

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// A backup is a line that names its format, and then parts, each after its length in four bytes: a BackupHeader, the
// chunks of a checkpoint, and an empty one. Format 2 goes on with StateChunks, and another empty part. The SHA-256 of
// all that ends the file. A backup without actors' state is of format 1, so that earlier releases can read it.
const (
	backupPrefix    = "troupe backup, format "
	backupLine      = backupPrefix + "1\n"
	stateBackupLine = backupPrefix + "2\n"
	maxBackupPart   = 256 << 20
)

// StateVisitor is given the chunks of actors' state, one after another.
type StateVisitor = func(*plumbing.StateChunk) error

// WriteBackup writes a snapshot as a backup.
func WriteBackup(out io.Writer, snapshot *registry.Snapshot, authority []byte, now time.Time) error {
	return WriteBackupWithState(out, snapshot, authority, now, func(StateVisitor) error { return nil })
}

// WriteBackupWithState also writes the state of actors that export visits, a chunk at a time.
func WriteBackupWithState(
	out io.Writer, snapshot *registry.Snapshot, authority []byte, now time.Time, export func(StateVisitor) error,
) error {
	hash := sha256.New()
	file := backupWriter{bufio.NewWriterSize(io.MultiWriter(out, hash), chunkBytes)}
	header := &plumbing.BackupHeader{Version: snapshot.Version(), TakenAt: now.UnixNano(), Authority: authority}
	hasState := false
	err := export(func(chunk *plumbing.StateChunk) error {
		if !hasState {
			hasState = true
			if err := file.begin(stateBackupLine, header, snapshot); err != nil {
				return err
			}
		}
		return file.message(chunk)
	})
	if err != nil {
		return err
	}
	if hasState {
		err = file.part(nil)
	} else {
		err = file.begin(backupLine, header, snapshot)
	}
	if err != nil {
		return err
	}
	if err := file.Flush(); err != nil {
		return err
	}
	_, err = out.Write(hash.Sum(nil))
	return err
}

// backupWriter keeps its first error, and gives it again at each later write.
type backupWriter struct{ *bufio.Writer }

func (w backupWriter) part(data []byte) error {
	_, _ = w.Write(binary.BigEndian.AppendUint32(nil, uint32(len(data))))
	_, err := w.Write(data)
	return err
}

func (w backupWriter) message(message proto.Message) error {
	data, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return w.part(data)
}

// begin writes all that comes before the state of actors.
func (w backupWriter) begin(line string, header *plumbing.BackupHeader, snapshot *registry.Snapshot) error {
	_, _ = w.WriteString(line)
	if err := w.message(header); err != nil {
		return err
	}
	for chunk := range snapshot.Chunks(chunkBytes) {
		data, err := encode(chunk)
		if err == nil {
			err = w.part(data)
		}
		if err != nil {
			return err
		}
	}
	return w.part(nil)
}

// ReadBackup reads a whole backup, or refuses it. It passes over the state of actors.
func ReadBackup(in io.Reader) (*plumbing.BackupHeader, *registry.Snapshot, error) {
	return ReadBackupWithState(in, func(*plumbing.StateChunk) error { return nil })
}

// ReadBackupWithState also visits the state of actors, and returns the first error of visit. What it has visited is
// sound only if it then returns no error.
func ReadBackupWithState(in io.Reader, visit StateVisitor) (*plumbing.BackupHeader, *registry.Snapshot, error) {
	in = bufio.NewReader(in)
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
	if err == nil && string(line) != backupLine && string(line) != stateBackupLine {
		return nil, nil, fmt.Errorf("%w: the backup is of a newer format; use a newer Troupe", storage.ErrUnreadable)
	}

	header := &plumbing.BackupHeader{}
	writer := registry.NewWriter()
	data, err := readPart(hashed)
	if err == nil {
		err = proto.Unmarshal(data, header)
	}
	if err == nil {
		err = readParts(hashed, func(data []byte) error {
			effects, err := decode(data)
			if err == nil {
				writer.Replay(effects)
			}
			return err
		})
	}
	var visitErr error
	if err == nil && string(line) == stateBackupLine {
		err = readParts(hashed, func(data []byte) error {
			chunk, err := decodeStateChunk(data)
			if err != nil {
				return err
			}
			visitErr = visit(chunk)
			return visitErr
		})
	}
	if visitErr != nil {
		return nil, nil, visitErr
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

func decodeStateChunk(data []byte) (*plumbing.StateChunk, error) {
	chunk := &plumbing.StateChunk{}
	if err := proto.Unmarshal(data, chunk); err != nil {
		return nil, err
	}
	return chunk, actorstate.CheckChunk(chunk)
}

// readParts visits the parts up to an empty one.
func readParts(in io.Reader, visit func(data []byte) error) error {
	for {
		data, err := readPart(in)
		if err != nil || len(data) == 0 {
			return err
		}
		if err := visit(data); err != nil {
			return err
		}
	}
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

var errNotEmpty = errors.New("the store holds a cluster already: a backup is restored only into an empty one")

// Restore stores a backup's snapshot in an empty log, under a new epoch. It is one record, and so
// is stored whole or not at all.
func Restore(ctx context.Context, store storage.Storage, backup *registry.Snapshot, now time.Time) error {
	return RestoreWithState(ctx, store, backup, now, backup.Meta().GetActorStore(), func(uint64) error { return nil })
}

// RestoreWithState first has the state of actors restored, so that no server can start without it. No task from before
// the restore has an ID above lastTask. The registry records actorStore as the place of that state.
func RestoreWithState(
	ctx context.Context, store storage.Storage, backup *registry.Snapshot, now time.Time,
	actorStore string, restoreState func(lastTask uint64) error,
) error {
	head, err := store.Head(ctx)
	if err != nil {
		return err
	}
	if head.Version != 0 {
		return errNotEmpty
	}
	writer := registry.NewWriterFrom(backup)
	writer.RecordActorStore(actorStore)
	snapshot := writer.BeginEpoch(backup.Version(), now)
	if err := restoreState(snapshot.Meta().GetLastTask()); err != nil {
		return err
	}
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
		return errNotEmpty
	}
	return err
}
