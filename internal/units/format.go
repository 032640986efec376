// Package units reads amounts as people type them, and writes them as people read them.
package units

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// Bytes writes a size in the largest binary unit that it reaches, such as "2.5 GiB".
func Bytes(n int64) string {
	names := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	size, unit := float64(n), 0
	for math.Abs(size) >= 1024 {
		size /= 1024
		unit++
	}
	return strconv.FormatFloat(math.Round(size*100)/100, 'f', -1, 64) + " " + names[unit]
}

// CPU writes thousandths of a CPU as a number of CPUs, such as "0.5".
func CPU(millis int64) string {
	return strconv.FormatFloat(float64(millis)/1000, 'f', -1, 64)
}

// Duration writes a time without the digits and zero units that nobody reads, such as "1h30m".
func Duration(d time.Duration) string {
	switch {
	case d >= time.Minute:
		d = d.Round(time.Second)
	case d >= time.Second:
		d = d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		d = d.Round(time.Millisecond)
	default:
		d = d.Round(time.Microsecond)
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Count writes a number with a noun whose plural ends in s, such as "1 node" or "3 nodes".
func Count[N int | uint32 | uint64](n N, noun string) string {
	text := strconv.FormatUint(uint64(n), 10) + " " + noun
	if n != 1 {
		text += "s"
	}
	return text
}

// List writes names as in a sentence, such as "a, b and c". Beyond four it gives three and a count.
func List(names []string) string {
	const most = 4
	if len(names) > most {
		names = append(names[:most-1:most-1], strconv.Itoa(len(names)-most+1)+" others")
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}

// Truncate cuts text to at most so many bytes, and drops whatever of them is not UTF-8.
func Truncate(text string, bytes int) string {
	return strings.ToValidUTF8(text[:min(len(text), bytes)], "")
}
