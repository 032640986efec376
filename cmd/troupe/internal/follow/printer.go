package follow

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/messages"
)

// maxTerminalLine is the length at which a line is broken on a terminal, which takes only whole lines.
const maxTerminalLine = 64 << 10

// Format says how the output of a job's tasks is put together. The zero value mixes whole lines as they come, each
// after its job and slot.
type Format struct {
	// NoPrefix gives each task's bytes exactly, one task at a time. KeepOrder does that in the order of a run's list,
	// or else of the slots.
	NoPrefix, KeepOrder bool
	// LineBuffer mixes whole lines as they come, with no prefix.
	LineBuffer bool
	// Tag begins each line with its item.
	Tag bool
}

// bare reports whether lines go without their job and slot.
func (f Format) bare() bool { return f != Format{} }

// order returns the order of a job's output. A single slot's is exact by default, except on a terminal, where it is
// more use to see every attempt as it runs.
func (f Format) order(alone, terminal bool) delivery.Order {
	switch {
	case f.KeepOrder:
		return delivery.BySlot
	case f.LineBuffer:
		return delivery.ByLine
	case f.NoPrefix, alone && !terminal:
		return delivery.ByTask
	}
	return delivery.ByLine
}

// piece is output of one task that nothing else may come between.
type piece struct {
	// Written is how many bytes of its standard output have gone to the present destination. If that is a regular
	// file, they begin at Start.
	Written int64 `json:"written,omitempty"`
	Start   int64 `json:"start,omitempty"`
	// Mixed says that some of its standard error has gone there too.
	Mixed bool `json:"mixed,omitempty"`
	// MidLine says of each stream that its last line has not ended.
	MidLine [2]bool `json:"mid_line"`
}

// elsewhere returns a piece as it goes on at another destination.
func (p *piece) elsewhere() *piece {
	if p == nil {
		return nil
	}
	return &piece{MidLine: p.MidLine}
}

// printer is the delivery.Sink of one job. A terminal gets the output escaped, and anything else gets its bytes.
type printer struct {
	to *Destination
	// label returns what begins each line of a task on a stream. It is nil if nothing does.
	label func(to *console.Stream, slot uint64, item string) []byte
	// endsLines says that the last line of each piece gets a line feed if it has none.
	endsLines bool
	file      *positionFile
	// place is the record's for this destination.
	record  record
	place   *place
	backlog backlog

	// piece is nil between pieces. pieceAt is where its bytes begin in the buffer of standard output.
	piece   *piece
	pieceAt int
	slot    uint64
	item    string
	// buffers has what the next commit writes to each stream. If they share a file, the first has it all.
	buffers [2][]byte
	// unended has the beginning of a line for each stream that is a terminal.
	unended [2][]byte
	// retracted is how many bytes the next commit first takes off standard output, if its size is still retractedFrom.
	retracted, retractedFrom int64
	hasTurn                  bool
}

const outIndex, errIndex = 0, 1

// newPrinter returns the printer of a job, and the position from which to deliver. Positions may be nil.
func newPrinter(
	to *Destination, format Format, order delivery.Order, prefix string,
	positions *Positions, job *messages.ServiceStatus,
) (*printer, *delivery.Position) {
	p := &printer{to: to, backlog: backlog{to: to}, endsLines: order == delivery.ByLine || format.Tag}
	switch {
	case format.Tag:
		p.label = tag
	case prefix != "":
		p.label = func(to *console.Stream, slot uint64, _ string) []byte {
			return append(to.Append(nil, console.Cyan.Textf("%s/%d |", prefix, slot)), ' ')
		}
	}
	p.file, p.record = positions.open(job.Id, job.Iteration)
	p.place = p.record.resume(to)
	position := &delivery.Position{}
	if json.Unmarshal(p.place.Position, position) != nil {
		position, p.place.checkpoint = &delivery.Position{}, checkpoint{}
	}
	p.save(p.place.checkpoint)
	if p.place.Piece != nil {
		p.piece = new(*p.place.Piece)
		p.hasTurn = to.tryTurn()
	}
	return p, position
}

// tag is an item and a tab, or the slot for a task that has no item.
func tag(to *console.Stream, slot uint64, stored string) []byte {
	switch {
	case stored == "":
		return fmt.Appendf(nil, "%d\t", slot)
	case to.Terminal():
		return append(view.EscapeOutput([]byte(item.Unescape(stored))), '\t')
	}
	return []byte(strings.ReplaceAll(item.Unescape(stored), "\n", `\n`) + "\t")
}

func (p *printer) Begin(slot uint64, item string) {
	p.slot, p.item = slot, item
	if p.piece == nil {
		p.piece, p.pieceAt = &piece{}, len(p.buffers[outIndex])
	}
}

// route returns a stream of the console, and the buffer of what goes to it.
func (p *printer) route(index int) (*console.Stream, *[]byte) {
	if index == outIndex || p.to.shared {
		return p.to.Out, &p.buffers[outIndex]
	}
	return p.to.Err, &p.buffers[errIndex]
}

func (p *printer) Write(stream messages.LogStream, data []byte) {
	if len(data) == 0 {
		return
	}
	index := outIndex
	if stream == messages.LogStream_LOG_STREAM_STDERR {
		index = errIndex
		p.piece.Mixed = p.to.shared
	}
	to, buffer := p.route(index)
	midLine := &p.piece.MidLine[index]
	switch {
	case to.Terminal():
		p.writeTerminal(index, data)
	case p.label == nil:
		*buffer = append(*buffer, data...)
	default:
		label := p.label(to, p.slot, p.item)
		for line := range bytes.Lines(data) {
			if !*midLine {
				*buffer = append(*buffer, label...)
			}
			*buffer = append(*buffer, line...)
			*midLine = false
		}
	}
	*midLine = data[len(data)-1] != '\n'
}

func (p *printer) writeTerminal(index int, data []byte) {
	for line := range bytes.Lines(data) {
		text, ended := bytes.CutSuffix(line, []byte("\n"))
		p.unended[index] = append(p.unended[index], text...)
		if ended || len(p.unended[index]) >= maxTerminalLine {
			p.endTerminalLine(index)
		}
	}
}

func (p *printer) endTerminalLine(index int) {
	to, buffer := p.route(index)
	if p.label != nil {
		*buffer = append(*buffer, p.label(to, p.slot, p.item)...)
	}
	*buffer = append(append(*buffer, view.EscapeOutput(p.unended[index])...), '\n')
	p.unended[index] = p.unended[index][:0]
}

// End always ends a line of standard error, where Troupe's own remarks follow.
func (p *printer) End() {
	if p.piece == nil {
		return
	}
	for index, midLine := range p.piece.MidLine {
		to, buffer := p.route(index)
		switch {
		case len(p.unended[index]) > 0:
			p.endTerminalLine(index)
		case midLine && !to.Terminal() && (p.endsLines || index == errIndex):
			*buffer = append(*buffer, '\n')
		}
	}
	p.piece = nil
}

// Retract succeeds on a terminal, where nothing is parsed, and where the bytes went to an earlier run's reader. It
// takes them off a regular file if they are all that the file ends with.
func (p *printer) Retract() bool {
	switch {
	case p.piece == nil:
		return true
	case p.to.Out.Terminal():
		p.unended[outIndex] = nil
		return true
	case p.piece.Mixed, p.piece.Written > 0 && p.to.size() != p.piece.Start+p.piece.Written:
		return false
	}
	p.buffers[outIndex] = p.buffers[outIndex][:p.pieceAt]
	if p.piece.Written > 0 {
		p.retracted, p.retractedFrom = p.piece.Written, p.piece.Start+p.piece.Written
	}
	p.piece.Written, p.piece.MidLine[outIndex] = 0, false
	return true
}

func (p *printer) Commit(position *delivery.Position) error {
	out, errs := p.buffers[outIndex], p.buffers[errIndex]
	if len(out)+len(errs) > 0 && !p.hasTurn {
		if err := p.to.takeTurn(); err != nil {
			return err
		}
		p.hasTurn = true
	}
	if len(errs) > 0 {
		if _, err := p.to.Err.Write(errs); err != nil {
			return err
		}
	}
	size := p.to.size()
	if p.retracted > 0 {
		if size != p.retractedFrom {
			return errAddedTo
		}
		size -= p.retracted
		if err := p.to.truncate(size); err != nil {
			return err
		}
	}
	after, err := p.checkpointAfter(position, size)
	if err == nil && (len(out) > 0 || p.retracted > 0) {
		err = p.writeOut(out, size, after)
	}
	if err != nil {
		return err
	}
	p.save(after)
	p.buffers, p.pieceAt, p.retracted = [2][]byte{out[:0], errs[:0]}, 0, 0
	if p.piece == nil {
		p.leave()
	}
	return nil
}

// save records a checkpoint whose bytes have been written.
func (p *printer) save(reached checkpoint) {
	if p.file != nil {
		p.place.checkpoint = reached
		p.file.save(p.record)
		p.backlog.add(reached)
	}
}

// checkpointAfter returns what holds once the buffer of standard output has been added to so many bytes.
func (p *printer) checkpointAfter(position *delivery.Position, size int64) (after checkpoint, err error) {
	if p.piece != nil {
		if p.piece.Written == 0 {
			p.piece.Start = max(size, 0) + int64(p.pieceAt)
		}
		p.piece.Written += int64(len(p.buffers[outIndex]) - p.pieceAt)
		after.Piece = new(*p.piece)
	}
	if p.file != nil {
		after.Position, err = json.Marshal(position)
	}
	return after, err
}

// writeOut writes to standard output. For a regular file it first records the write, so that after a kill the size
// of the file tells whether it took place.
func (p *printer) writeOut(out []byte, size int64, after checkpoint) error {
	if size < 0 {
		written, err := p.to.Out.Write(out)
		p.to.piped.Add(int64(written))
		return err
	}
	// The checkpoint before counts any bytes that have been retracted since.
	p.markFile(size + p.retracted)
	p.place.Writing = &pendingWrite{checkpoint: after, Size: size + int64(len(out))}
	p.file.save(p.record)
	p.place.Writing = nil
	written, err := p.to.Out.Write(out)
	if err == nil {
		p.markFile(p.to.size())
		return nil
	}
	if written > 0 && p.to.size() == size+int64(written) {
		// A run that is resumed once there is room goes on from the last whole write.
		_ = p.to.truncate(size)
	}
	// Whatever the file gains from now on is not this write's.
	p.file.save(p.record)
	return err
}

// markFile notes for the record how far the file has come.
func (p *printer) markFile(size int64) {
	if p.file != nil && (size != p.place.File.Size || p.retracted > 0) {
		p.place.File = p.place.File.at(size)
	}
}

// leave gives up the turn.
func (p *printer) leave() {
	if p.hasTurn {
		p.hasTurn = false
		p.to.giveTurn()
	}
}

// close ends the printing. If a piece is to be resumed, nothing else may be printed after it.
func (p *printer) close(resumable bool) {
	for index, text := range p.unended {
		if to, _ := p.route(index); len(text) > 0 {
			_, _ = to.Write(append(view.EscapeOutput(text), '\n'))
		}
	}
	if p.piece != nil && p.piece.MidLine[errIndex] && !p.to.Err.Terminal() {
		_, _ = p.to.Err.Write([]byte("\n"))
	}
	if p.hasTurn && p.piece != nil && resumable {
		close(p.to.abandoned)
	} else {
		p.leave()
	}
	var wait time.Duration
	if resumable {
		wait = readerWait
	}
	if read, lost := p.backlog.lost(wait); lost {
		p.save(read)
	}
	p.file.close()
}
