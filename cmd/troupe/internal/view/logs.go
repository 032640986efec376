package view

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// LogLine is a line of a task's output.
type LogLine struct {
	At      time.Time `json:"at"`
	Task    string    `json:"task"`
	Slot    uint64    `json:"slot"`
	Attempt uint32    `json:"attempt"`
	Node    string    `json:"node"`
	Stream  string    `json:"stream"`
	Text    string    `json:"text"`
	Partial bool      `json:"partial"`
}

// NewLogLine converts a line.
func NewLogLine(l *messages.LogLine) LogLine {
	return LogLine{
		At: time.Unix(0, l.At).UTC(), Task: id(l.Task), Slot: l.Slot, Attempt: l.Attempt, Node: l.Node,
		Stream: enumWord(l.Stream, "LOG_STREAM_"), Text: string(l.Text), Partial: l.Partial,
	}
}

// maxHeld bounds the unfinished lines that are held back, all together.
const maxHeld = 16 << 20

// LogPrinter prints the output of one service. A terminal gets it escaped, and anything else gets the bytes
// that the tasks wrote.
type LogPrinter struct {
	// Stdout and Stderr take the tasks' two streams, and Notices takes Troupe's remarks.
	Stdout, Stderr, Notices *console.Stream
	// Service names the lines, with their slot. If it is empty they get no prefix.
	Service string
	// Alone says that only one task writes at a time, so that a long line can pass in pieces.
	Alone bool

	// held keeps the beginnings of long lines, so that other tasks' lines do not land inside them.
	held      map[logstream.Source]*messages.LogLine
	heldBytes int
	// pending is what is about to be written to target. Runs of lines share one write.
	pending []byte
	target  *console.Stream
	err     error
}

// Print prints lines. It fails once a write has.
func (p *LogPrinter) Print(lines []*messages.LogLine) error {
	for _, line := range lines {
		from := logstream.SourceOf(line)
		if line.Partial && len(line.Text) == 0 {
			p.end(from)
			continue
		}
		if begun, ok := p.held[from]; ok {
			delete(p.held, from)
			p.heldBytes -= len(begun.Text)
			begun.Text = append(begun.Text, line.Text...)
			begun.Partial = line.Partial
			line = begun
		}
		if line.Partial && !p.verbatim(line) && p.heldBytes+len(line.Text) <= maxHeld {
			if p.held == nil {
				p.held = map[logstream.Source]*messages.LogLine{}
			}
			p.held[from] = line
			p.heldBytes += len(line.Text)
			continue
		}
		p.add(line)
	}
	return p.write()
}

// end handles the end of a stream whose last line has no line feed. That line is given one, unless it is passed
// on verbatim to a stream on which Troupe prints nothing of its own.
func (p *LogPrinter) end(from logstream.Source) {
	line := &messages.LogLine{Stream: from.Stream}
	if begun, ok := p.held[from]; ok {
		delete(p.held, from)
		p.heldBytes -= len(begun.Text)
		p.add(begun)
	} else if p.verbatim(line) && p.streamFor(line) == p.Notices {
		p.add(line)
	}
}

// Flush prints the lines that were never finished.
func (p *LogPrinter) Flush() error {
	byTime := func(a, b *messages.LogLine) int { return cmp.Compare(a.At, b.At) }
	for _, line := range slices.SortedFunc(maps.Values(p.held), byTime) {
		p.add(line)
	}
	p.held, p.heldBytes = nil, 0
	return p.write()
}

func (p *LogPrinter) streamFor(line *messages.LogLine) *console.Stream {
	switch line.Stream {
	case messages.LogStream_LOG_STREAM_STDERR:
		return p.Stderr
	case messages.LogStream_LOG_STREAM_NOTICE:
		return p.Notices
	}
	return p.Stdout
}

func (p *LogPrinter) verbatim(line *messages.LogLine) bool {
	return p.Alone && p.Service == "" && !p.streamFor(line).Terminal()
}

func (p *LogPrinter) add(line *messages.LogLine) {
	to := p.streamFor(line)
	if to != p.target {
		_ = p.write()
		p.target = to
	}
	if p.Service != "" {
		p.pending = to.Append(p.pending, console.Cyan.Textf("%s/%d |", p.Service, line.Slot), console.Plain.Text(" "))
	}
	switch {
	case logstream.IsNotice(line):
		p.pending = to.Append(p.pending, console.Faint.Textf("troupe: %s", line.Text))
	case to.Terminal():
		p.pending = append(p.pending, EscapeOutput(line.Text)...)
	default:
		p.pending = append(p.pending, line.Text...)
	}
	if !line.Partial || !p.verbatim(line) {
		p.pending = append(p.pending, '\n')
	}
}

func (p *LogPrinter) write() error {
	if len(p.pending) > 0 && p.err == nil {
		_, p.err = p.target.Write(p.pending)
	}
	p.pending = p.pending[:0]
	return p.err
}

// EscapeOutput escapes a line of output, but keeps its tabs and drops the CR of a CRLF.
func EscapeOutput(text []byte) []byte {
	cells := bytes.Split(bytes.TrimSuffix(text, []byte("\r")), []byte("\t"))
	for i, cell := range cells {
		cells[i] = []byte(console.Escape(string(cell)))
	}
	return bytes.Join(cells, []byte("\t"))
}
