package delivery

import (
	"errors"
	"slices"

	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

const (
	// logsTries is how often a stream of Logs is opened for one task. The client of the API is patient with each.
	logsTries = 5
	// recordsOfSlot is more than the records that are kept of one slot's tasks.
	recordsOfSlot = 100
)

// passOnLogs passes on the output of a task whose driver or agent does not keep it whole. Nothing says how much there
// should be, so this relies on the notices of Logs to tell of a gap.
func (r *Reader) passOnLogs(s *span, to Visitor) error {
	if s.gone != nil || s.result.Node == 0 || s.result.StartedAt == 0 {
		return nil
	}
	request := &messages.LogsRequest{
		Namespace: r.job.Namespace, Name: r.job.Name, Id: r.job.ID, Tasks: []uint64{s.result.Task},
	}
	var readErr, writeErr error
	for range logsTries {
		var read offsets
		readErr = r.cluster.Logs(request, func(lines []*messages.LogLine) error {
			s.takeLines(lines, &read)
			for _, chunk := range s.arrived {
				if writeErr = to.Write(s.result, chunk.Stream, chunk.Data); writeErr != nil {
					break
				}
			}
			s.arrived = nil
			return writeErr
		})
		if writeErr != nil || readErr == nil || !MayPass(readErr) {
			break
		}
	}
	switch {
	case writeErr != nil:
		return writeErr
	case readErr != nil:
		s.gone = readErr
	case s.gone == nil && s.at == offsets{}:
		return r.checkRecord(s)
	}
	return nil
}

// takeLines turns lines back into bytes. Read is how far their stream of Logs has come.
func (s *span) takeLines(lines []*messages.LogLine, read *offsets) {
	var runs []*messages.OutputChunk
	var gone error
	for _, line := range lines {
		if logstream.ReportsLoss(line) {
			gone = errors.New(string(line.Text))
			break
		}
		if logstream.IsNotice(line) {
			continue
		}
		if len(runs) == 0 || runs[len(runs)-1].Stream != line.Stream {
			runs = append(runs, &messages.OutputChunk{Stream: line.Stream, Offset: *read.of(line.Stream)})
		}
		run := runs[len(runs)-1]
		run.Data = append(run.Data, line.Text...)
		if !line.Partial {
			run.Data = append(run.Data, '\n')
		}
		*read.of(line.Stream) = run.Offset + int64(len(run.Data))
	}
	for _, run := range runs {
		s.take(run)
	}
	if s.gone == nil {
		s.gone = gone
	}
}

// checkRecord tells a task that wrote nothing from one whose output was deleted with its record.
func (r *Reader) checkRecord(s *span) error {
	q := r.ask(0, &messages.ListTasksRequest{
		Namespace: r.job.Namespace, Name: r.job.Name, FromSlot: s.result.Slot, PageSize: recordsOfSlot,
	}, 0)
	if err := r.await(q); err != nil {
		return err
	}
	listed, _ := q.reply.(*messages.ListTasksResponse)
	s.gone = q.err
	isTask := func(task *messages.TaskInfo) bool { return task.Id == s.result.Task }
	if s.gone == nil && !slices.ContainsFunc(listed.Tasks, isTask) {
		s.gone = errors.New("node " + r.nodeName(s.result.Node) + " keeps the output of recent tasks only")
	}
	return nil
}
