// Package tasklog prints the output of tasks. A terminal gets it as harmless text, and anything else
// gets the bytes that the tasks wrote.
package tasklog

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/messages"
)

// maxHeld bounds the unfinished lines that are held back, all together.
const maxHeld = 16 << 20

// Printer prints the lines of one service.
type Printer struct {
	// Stdout and Stderr take the tasks' two streams, and Notices takes Troupe's remarks.
	Stdout, Stderr, Notices *console.Stream
	// Service names the lines, with their slot. If it is empty they get no prefix.
	Service string
	// Alone says that only one task writes at a time, so that a long line can pass in pieces.
	Alone bool

	// held keeps the beginnings of long lines, so that other tasks' lines do not land inside them.
	held      map[source]*messages.LogLine
	heldBytes int
	// pending is what is about to be written to target. Runs of lines share one write.
	pending []byte
	target  *console.Stream
	err     error
}

type source struct {
	task   uint64
	stream messages.LogStream
}

// Print prints lines. It fails once a write has.
func (p *Printer) Print(lines []*messages.LogLine) error {
	for _, line := range lines {
		from := source{line.Task, line.Stream}
		if line.Partial && len(line.Text) == 0 {
			p.end(from)
			continue
		}
		if begun, ok := p.held[from]; ok {
			delete(p.held, from)
			p.heldBytes -= len(begun.Text)
			begun.Text, begun.Partial = append(begun.Text, line.Text...), line.Partial
			line = begun
		}
		if line.Partial && !p.verbatim(line) && p.heldBytes+len(line.Text) <= maxHeld {
			if p.held == nil {
				p.held = map[source]*messages.LogLine{}
			}
			p.held[from] = line
			p.heldBytes += len(line.Text)
			continue
		}
		p.add(line)
	}
	return p.write()
}

// end follows a last line that has no line feed. It gets one unless it passes verbatim, and nothing
// of Troupe's own can follow it.
func (p *Printer) end(from source) {
	line := &messages.LogLine{Stream: from.stream}
	if begun, ok := p.held[from]; ok {
		delete(p.held, from)
		p.heldBytes -= len(begun.Text)
		p.add(begun)
	} else if p.verbatim(line) && p.streamFor(line) == p.Notices {
		p.add(line)
	}
}

// Flush prints the lines that were never finished.
func (p *Printer) Flush() error {
	for _, line := range slices.SortedFunc(maps.Values(p.held), func(a, b *messages.LogLine) int { return cmp.Compare(a.At, b.At) }) {
		p.add(line)
	}
	p.held, p.heldBytes = nil, 0
	return p.write()
}

func (p *Printer) streamFor(line *messages.LogLine) *console.Stream {
	switch line.Stream {
	case messages.LogStream_LOG_STREAM_STDERR:
		return p.Stderr
	case messages.LogStream_LOG_STREAM_NOTICE:
		return p.Notices
	}
	return p.Stdout
}

func (p *Printer) verbatim(line *messages.LogLine) bool {
	return p.Alone && p.Service == "" && !p.streamFor(line).Terminal()
}

func (p *Printer) add(line *messages.LogLine) {
	to := p.streamFor(line)
	if to != p.target {
		_ = p.write()
		p.target = to
	}
	if p.Service != "" {
		p.pending = to.Append(p.pending, console.Cyan.Textf("%s/%d |", p.Service, line.Slot), console.Plain.Text(" "))
	}
	switch {
	case line.Stream == messages.LogStream_LOG_STREAM_NOTICE:
		p.pending = to.Append(p.pending, console.Faint.Textf("troupe: %s", line.Text))
	case to.Terminal():
		p.pending = append(p.pending, harmless(line.Text)...)
	default:
		p.pending = append(p.pending, line.Text...)
	}
	if !line.Partial || !p.verbatim(line) {
		p.pending = append(p.pending, '\n')
	}
}

func (p *Printer) write() error {
	if len(p.pending) > 0 && p.err == nil {
		_, p.err = p.target.Write(p.pending)
	}
	p.pending = p.pending[:0]
	return p.err
}

// harmless escapes a line of output, but keeps its tabs and drops the CR of a CRLF.
func harmless(text []byte) []byte {
	cells := bytes.Split(bytes.TrimSuffix(text, []byte("\r")), []byte("\t"))
	for i, cell := range cells {
		cells[i] = []byte(console.Escape(string(cell)))
	}
	return bytes.Join(cells, []byte("\t"))
}
