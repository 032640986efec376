package tasklog

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/troupe/troupe/internal/units"
)

// gap is a part of a log that cannot be read.
type gap struct {
	text string
	// rotated is set if a service's segments are gone, as they do in time. It is then of the output before this time,
	// if that is known.
	rotated bool
	before  int64
}

func (g *gap) Error() string { return g.text }

// cursor reads the records of a log in the order in which they were written. It lasts for one batch.
type cursor struct {
	view  *view
	files listing
	// at is the position of the next record.
	at       position
	readSize int64
	// skip, if set, says which segments have nothing to read.
	skip func(*summary) bool

	file *segment
	// end is where the open segment ends. It is negative for the last, which may still grow.
	end int64
}

func (v *view) newCursor(at position, readSize int64) (*cursor, error) {
	files, err := v.list()
	if first := (position{segment: max(files.expired.belowSegment, 1)}); at.before(first) {
		at = first
	}
	return &cursor{view: v, files: files, at: at, readSize: readSize}, err
}

func (c *cursor) close() {
	c.file.close()
	c.file = nil
}

// next moves past the next record of a task, and returns it. At the present end it returns io.EOF. It moves past a gap
// too, and returns that as a *gap.
func (c *cursor) next() (record, error) {
	for {
		if c.file == nil {
			if err := c.openSegment(); err != nil {
				return record{}, err
			}
			continue
		}
		if c.end >= 0 && c.at.offset >= c.end {
			c.nextSegment(c.at.segment + 1)
			continue
		}
		r, err := c.file.recordAt(c.at.offset)
		if err != nil {
			return record{}, c.explain(err)
		}
		c.at.offset += r.size()
		if r.kind != kindSummary && r.task >= c.files.expired.belowTask {
			return r, nil
		}
	}
}

// data returns the data of the record that next has just returned, or a *gap if that is damaged.
func (c *cursor) data(r *record) ([]byte, error) {
	data, err := c.file.data(r)
	if errors.Is(err, errDamaged) {
		return nil, &gap{text: c.view.dir.describeDamage(r)}
	}
	return data, err
}

func (c *cursor) nextSegment(number uint64) {
	c.close()
	c.at = position{segment: number}
}

// openSegment opens the cursor's segment, or moves on to another.
func (c *cursor) openSegment() (err error) {
	number := c.at.segment
	later := c.files.from(number + 1)
	if number > c.files.last() {
		return io.EOF
	}
	c.file, err = c.view.dir.open(number, c.readSize)
	if err != nil {
		return err
	}
	c.end = -1
	switch {
	case c.file == nil && len(later) == 0:
		return io.EOF
	case c.file == nil:
		c.nextSegment(later[0])
		return c.missing(number, later[0])
	case len(later) == 0:
		return nil
	}
	s, err := c.view.summary(number)
	if err != nil {
		c.close()
		return err
	}
	c.end = s.size
	if c.skip != nil && c.skip(s) {
		c.nextSegment(number + 1)
	}
	return nil
}

// missing describes the segments from one up to another, which do not exist.
func (c *cursor) missing(from, to uint64) error {
	last := c.view.dir.storedSummary(to - 1)
	if c.files.job {
		if to == from+1 && last != nil && c.skip != nil && c.skip(last) {
			return nil
		}
		text := "output is gone: the node no longer has " + c.view.dir.segment(from)
		if to > from+1 {
			text += " and the " + units.Count(to-from-1, "file") + " after it"
		}
		return &gap{text: text}
	}
	g := &gap{text: "earlier output", rotated: true}
	if last != nil && last.lastAt > 0 {
		g.before = last.lastAt + 1
		g.text = "output up to " + time.Unix(0, last.lastAt).UTC().Format(time.RFC3339)
	}
	g.text += " was rotated away: "
	g.text += fmt.Sprintf("a node keeps about %s of a service's output, for %s, and its first crashes",
		units.Bytes(serviceSegmentCount*serviceSegments.size), units.Count(uint64(serviceAge/(24*time.Hour)), "day"))
	return g
}

// explain moves past whatever kept a record from being read, and returns the error for next.
func (c *cursor) explain(err error) error {
	from, path := c.at.offset, c.view.dir.segment(c.at.segment)
	switch {
	case errors.Is(err, io.EOF) && c.end >= 0:
		c.at.offset = c.end
		return &gap{text: fmt.Sprintf("output is gone: %s lacks its last %s", path, units.Bytes(c.end-from))}
	case errors.Is(err, errDamaged):
		to, err := c.file.skipDamage(from)
		if err != nil {
			return err
		}
		c.at.offset = to
		return &gap{text: fmt.Sprintf("output is gone: bytes %d to %d of %s are damaged", from, to, path)}
	}
	return err
}

func (d logDir) describeDamage(r *record) string {
	what := "a notice is"
	if r.kind.isOutput() {
		what = describeBytes(r.kind, r.before[r.kind], r.after()[r.kind]) + " are"
	}
	return fmt.Sprintf("output is gone: %s damaged in %s", what, d.segment(r.position.segment))
}

func describeBytes(stream kind, from, to int64) string {
	return fmt.Sprintf("bytes %d to %d of standard %s", from, to, [...]string{"output", "error"}[stream])
}
