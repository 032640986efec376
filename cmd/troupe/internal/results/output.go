package results

import (
	"cmp"
	"errors"
	"os"

	"github.com/troupe/troupe/messages"
)

// outputWriter is the delivery.Visitor that writes each slot's stdout and stderr.
type outputWriter struct {
	batch *batch
	// slots are those that have yet to end. The files are the first one's.
	slots          []*slot
	stdout, stderr *os.File
}

func (b *batch) writeOutput() error {
	w := &outputWriter{batch: b}
	defer w.close()
	var ran []*slot
	var results []*messages.SlotResult
	for _, s := range b.slots {
		if !s.result.Blocked {
			ran = append(ran, s)
			results = append(results, s.result)
			continue
		}
		w.slots = []*slot{s}
		if err := w.End(s.result, nil); err != nil {
			return err
		}
	}
	w.slots = ran
	return b.output.Read(results, b.nodes, w)
}

func (w *outputWriter) open() (err error) {
	if w.stdout != nil {
		return nil
	}
	w.stdout, err = os.Create(w.batch.path(w.slots[0], "stdout"))
	if err == nil {
		w.stderr, err = os.Create(w.batch.path(w.slots[0], "stderr"))
	}
	return err
}

func (w *outputWriter) close() (err error) {
	for _, file := range []*os.File{w.stdout, w.stderr} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	w.stdout, w.stderr = nil, nil
	return err
}

func (w *outputWriter) Write(_ *messages.SlotResult, stream messages.LogStream, data []byte) error {
	if err := w.open(); err != nil {
		return err
	}
	file := w.stdout
	if stream == messages.LogStream_LOG_STREAM_STDERR {
		file = w.stderr
	}
	written, err := file.Write(data)
	w.batch.count(int64(written))
	return err
}

func (w *outputWriter) End(_ *messages.SlotResult, gone error) error {
	err := w.open()
	w.slots[0].outputGone = gone
	w.slots = w.slots[1:]
	return cmp.Or(err, w.close())
}
