package tasklog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	segmentSuffix = ".seg"
	keepSuffix    = ".keep"
	expiryFormat  = "expired-%d-%d"
)

// logDir is the directory of one log. All that is known of a log beside its records is in the names of its files, so
// it takes no room on a full disk, and cannot be half written.
type logDir string

func logDirOf(dir layout.Dir, service uint64) logDir { return logDir(dir.Output(service)) }

func (d logDir) segment(number uint64) string {
	return fmt.Sprintf("%s/%08d%s", d, number, segmentSuffix)
}

func (d logDir) keepMark(number uint64) string {
	return fmt.Sprintf("%s/%08d%s", d, number, keepSuffix)
}

func (d logDir) expiryMark(e expiry) string {
	return string(d) + "/" + fmt.Sprintf(expiryFormat, e.belowTask, e.belowSegment)
}

// expiry says which of a job's output has expired. Later segments may still hold records of those tasks.
type expiry struct{ belowTask, belowSegment uint64 }

// listing is what a log's directory holds. Its lists are in order.
type listing struct {
	job            bool
	segments, kept []uint64
	expired        expiry
}

func (d logDir) list() (l listing, _ error) {
	err := layout.EachName(string(d), func(name string) {
		digits, _, _ := strings.Cut(name, ".")
		number, err := strconv.ParseUint(digits, 10, 64)
		var e expiry
		switch {
		case err == nil && name == digits+segmentSuffix:
			l.segments = append(l.segments, number)
		case err == nil && name == digits+keepSuffix:
			l.kept = append(l.kept, number)
		case name == layout.JobMark:
			l.job = true
		default:
			_, err := fmt.Sscanf(name, expiryFormat, &e.belowTask, &e.belowSegment)
			if err == nil && e.belowTask > l.expired.belowTask {
				l.expired = e
			}
		}
	})
	slices.Sort(l.segments)
	slices.Sort(l.kept)
	return l, err
}

// last returns the number of the last segment, or zero.
func (l listing) last() uint64 {
	if len(l.segments) == 0 {
		return 0
	}
	return l.segments[len(l.segments)-1]
}

// from returns the segments that have this number or a higher one.
func (l listing) from(number uint64) []uint64 {
	i, _ := slices.BinarySearch(l.segments, max(number, l.expired.belowSegment))
	return l.segments[i:]
}
