package sim

import (
	"time"
	"unsafe"
)

// SkewedNow returns the time as time.Now would on a machine whose wall clock has been set wrong by so
// much: the date is off, and the monotonic reading, by which two such times are compared, is not.
func (w *World) SkewedNow(skew time.Duration) time.Time {
	// The time package can move the two readings only together, so this writes its representation.
	// A test fails if that changes.
	const (
		hasMonotonic = 1 << 63
		nanosBits    = 30
		// The seconds from 1885, where its wall seconds begin, to 1970.
		unixOffset = 2682288000
	)
	wall := w.Now().Add(skew)
	var t time.Time
	fields := (*struct {
		wall uint64
		ext  int64
	})(unsafe.Pointer(&t))
	fields.wall = hasMonotonic | uint64(wall.Unix()+unixOffset)<<nanosBits | uint64(wall.Nanosecond())
	fields.ext = int64(w.now) + 1
	return t
}
