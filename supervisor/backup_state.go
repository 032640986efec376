package supervisor

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar"
)

// rereadState returns a way to read the state of actors again, in the backup that begins where in is now. It returns
// nil if in cannot seek.
func rereadState(in io.Reader) func(registrar.StateVisitor) error {
	file, ok := in.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return func(visit registrar.StateVisitor) error {
		if _, err := file.Seek(start, io.SeekStart); err != nil {
			return fmt.Errorf("read the backup again: %w", err)
		}
		_, _, err := registrar.ReadBackupWithState(in, visit)
		return err
	}
}

// stateSpool keeps the state of actors from a backup that can be read only once. Its file has no name, and is closed
// when the spool is garbage.
type stateSpool struct {
	file *os.File
	size int64
}

func (s *stateSpool) add(chunk *plumbing.StateChunk) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "troupe-restore-*"); err == nil {
			err = os.Remove(s.file.Name())
		}
	}
	if err == nil {
		var written int
		written, err = protodelim.MarshalTo(s.file, chunk)
		s.size += int64(written)
	}
	if err != nil {
		return fmt.Errorf("keep the state of actors in a temporary file (a backup in a plain file needs none): %w", err)
	}
	return nil
}

func (s *stateSpool) each(visit registrar.StateVisitor) error {
	in := bufio.NewReader(io.NewSectionReader(s.file, 0, s.size))
	for {
		chunk := &plumbing.StateChunk{}
		err := protodelim.UnmarshalFrom(in, chunk)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(chunk)
		}
		if err != nil {
			return err
		}
	}
}

func (s *stateSpool) discard() {
	if s.file != nil {
		_ = s.file.Close() // Nothing in it is wanted.
	}
}
