package units_test

import (
	"math"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/units"
)

func check[T comparable](t *testing.T, format func(T) string, cases map[T]string) {
	t.Helper()
	for value, want := range cases {
		if got := format(value); got != want {
			t.Errorf("%v: got %q, want %q", value, got, want)
		}
	}
}

func TestBytes(t *testing.T) {
	check(t, units.Bytes, map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 256 << 20: "256 MiB", 5 << 29: "2.5 GiB", 1_000_000: "976.56 KiB",
		-3 << 20: "-3 MiB", math.MaxInt64: "8 EiB", math.MinInt64: "-8 EiB",
	})
}

func TestCPU(t *testing.T) {
	check(t, units.CPU, map[int64]string{0: "0", 1: "0.001", 500: "0.5", 2000: "2", -250: "-0.25", 1e9: "1000000"})
}

func TestDuration(t *testing.T) {
	check(t, units.Duration, map[time.Duration]string{
		0:                         "0s",
		250 * time.Microsecond:    "250µs",
		100400 * time.Microsecond: "100ms",
		1234 * time.Millisecond:   "1.2s",
		10 * time.Second:          "10s",
		59970 * time.Millisecond:  "1m",
		90400 * time.Millisecond:  "1m30s",
		10 * time.Minute:          "10m",
		time.Hour:                 "1h",
		time.Hour + 5*time.Second: "1h0m5s",
		90 * time.Minute:          "1h30m",
	})
}

func TestCount(t *testing.T) {
	check(t, func(n int) string {
		return units.Count(n, "node")
	}, map[int]string{0: "0 nodes", 1: "1 node", 3: "3 nodes"})
}
