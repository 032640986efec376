package tasklog

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/troupe/troupe/messages"
)

const (
	// magic begins each record, and names the format.
	magic      = "\xf3L3"
	headerSize = 64
	// MaxChunk is the most data that one record holds.
	MaxChunk = 256 << 10
)

var (
	order      = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// kind says what a record's data is. The first two are also the indexes of the streams in sizes.
type kind uint8

const (
	kindStdout kind = iota
	kindStderr
	// kindNotice is a remark of Troupe's own, and kindLoss one that says that output was dropped.
	kindNotice
	kindLoss
	// kindEnd has no data. The task has written all that it will.
	kindEnd
	// kindSummary begins a segment, and belongs to no task.
	kindSummary
)

func kindOf(stream messages.LogStream) kind {
	return kind(stream - messages.LogStream_LOG_STREAM_STDOUT)
}

func (k kind) isOutput() bool { return k <= kindStderr }

func (k kind) stream() messages.LogStream {
	return messages.LogStream_LOG_STREAM_STDOUT + messages.LogStream(min(k, kindNotice))
}

// sizes counts bytes of standard output and of standard error.
type sizes [2]int64

func sizesOf(r *messages.OutputRange) sizes { return sizes{r.StdoutOffset, r.StderrOffset} }

func (s sizes) covers(other sizes) bool { return s[0] >= other[0] && s[1] >= other[1] }

// position is a place in a log. Segments count from 1.
type position struct {
	segment uint64
	offset  int64
}

func (p position) before(other position) bool {
	return p.segment < other.segment || p.segment == other.segment && p.offset < other.offset
}

// record describes a record, without its data.
type record struct {
	kind               kind
	length, checksum   uint32
	attempt, iteration uint32
	task, slot         uint64
	// at is in nanoseconds since 1970.
	at int64
	// before is what the task had written before this record.
	before sizes
	// position is not stored, but the header's checksum covers it. So the records of another log, which a task may well
	// print, are never taken for this log's own.
	position position
}

func (r *record) size() int64 { return headerSize + int64(r.length) }

// after is what the task had written with this record.
func (r *record) after() sizes {
	total := r.before
	if r.kind.isOutput() {
		total[r.kind] += int64(r.length)
	}
	return total
}

func (r *record) appendHeader(b []byte) []byte {
	start := len(b)
	b = append(append(b, magic...), byte(r.kind))
	for _, field := range [...]uint32{r.length, r.checksum, r.attempt, r.iteration} {
		b = order.AppendUint32(b, field)
	}
	for _, field := range [...]uint64{r.task, r.slot, uint64(r.at), uint64(r.before[0]), uint64(r.before[1])} {
		b = order.AppendUint64(b, field)
	}
	return order.AppendUint32(b, headerChecksum(b[start:], r.position))
}

// parseHeader reports whether b begins with a header that is intact.
func parseHeader(b []byte, at position) (record, bool) {
	const checksumAt = headerSize - 4
	if string(b[:len(magic)]) != magic || order.Uint32(b[checksumAt:]) != headerChecksum(b[:checksumAt], at) {
		return record{}, false
	}
	r := record{
		kind: kind(b[3]), length: order.Uint32(b[4:]), checksum: order.Uint32(b[8:]),
		attempt: order.Uint32(b[12:]), iteration: order.Uint32(b[16:]),
		task: order.Uint64(b[20:]), slot: order.Uint64(b[28:]), at: int64(order.Uint64(b[36:])),
		before: sizes{int64(order.Uint64(b[44:])), int64(order.Uint64(b[52:]))}, position: at,
	}
	return r, r.kind <= kindSummary && r.length <= MaxChunk
}

func headerChecksum(header []byte, at position) uint32 {
	return crc32.Update(uint32(at.segment)<<26^uint32(at.offset), castagnoli, header)
}

const (
	// slotGap is how far apart two slots may be, and still share a range. A node has only some of a job's slots.
	slotGap = 1024
	// maxRanges bounds a summary.
	maxRanges = 64
)

// summary describes a segment.
type summary struct {
	size int64
	// lastTask is the highest ID of a task in it, and lastAt the latest time.
	lastTask uint64
	lastAt   int64
	// slots covers every slot that it has, and may cover more.
	slots []slotRange
}

type slotRange struct{ first, last uint64 }

func (s *summary) add(r *record) {
	s.size = r.position.offset + r.size()
	if r.kind == kindSummary {
		return
	}
	s.lastTask = max(s.lastTask, r.task)
	s.lastAt = max(s.lastAt, r.at)
	if s.mayHave(r.slot) {
		return
	}
	near := slices.IndexFunc(s.slots, func(have slotRange) bool {
		return r.slot+slotGap >= have.first && r.slot <= have.last+slotGap
	})
	if near < 0 && len(s.slots) < maxRanges {
		s.slots = append(s.slots, slotRange{r.slot, r.slot})
		return
	}
	widened := &s.slots[max(near, 0)]
	*widened = slotRange{min(widened.first, r.slot), max(widened.last, r.slot)}
}

func (s *summary) mayHave(slot uint64) bool {
	return slices.ContainsFunc(s.slots, func(have slotRange) bool { return have.first <= slot && slot <= have.last })
}

func (s *summary) encode() (b []byte) {
	b = order.AppendUint64(order.AppendUint64(order.AppendUint64(b, uint64(s.size)), s.lastTask), uint64(s.lastAt))
	for _, slots := range s.slots {
		b = order.AppendUint64(order.AppendUint64(b, slots.first), slots.last)
	}
	return b
}

// parseSummary returns nil for the empty data with which a log's first segment begins.
func parseSummary(b []byte) *summary {
	if len(b) < 24 {
		return nil
	}
	s := &summary{size: int64(order.Uint64(b)), lastTask: order.Uint64(b[8:]), lastAt: int64(order.Uint64(b[16:]))}
	for b = b[24:]; len(b) >= 16; b = b[16:] {
		s.slots = append(s.slots, slotRange{order.Uint64(b), order.Uint64(b[8:])})
	}
	return s
}
