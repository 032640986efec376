package units

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"
)

func checkParser[T comparable](t *testing.T, parse func(string) (T, error), good map[string]T, bad map[string]string) {
	t.Helper()
	for text, want := range good {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v, want %v", text, got, err, want)
		}
	}
	for text, want := range bad {
		if _, err := parse(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func TestParseCPU(t *testing.T) {
	checkParser(t, ParseCPU,
		map[string]int64{
			"2": 2000, "0.5": 500, ".25": 250, "500m": 500, " 1.001 ": 1001, "2 Cores": 2000, "1.": 1000, "5E-01": 500,
		},
		map[string]string{
			"": "is not", "0": "no CPU", "0m": "no CPU", "-1": "negative", "0,5": "comma", "0.0001": "finer",
			"1 2": "is not", "NaN": "is not", "1e999": "is not", "99999999999999999999": "too large",
		})
}

func TestParseBytes(t *testing.T) {
	checkParser(t, ParseBytes,
		map[string]int64{
			"256MiB": 256 << 20, "256M": 256 << 20, "256m": 256 << 20, "1gb": 1 << 30, "1 GB": 1 << 30,
			"1\u00a0GB": 1 << 30,
			"1.5Gi":     3 << 29, "0.1k": 103, "512B": 512, "268435456": 256 << 20, "0": 0,
		},
		map[string]string{
			"512": "write 512MiB", "1G512M": "is not", "GiB": "is not", "-1M": "negative", "1,024M": "comma",
			"8192PiB": "too large",
		})
}

func TestParseDuration(t *testing.T) {
	checkParser(t, ParseDuration,
		map[string]time.Duration{
			"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1H 30 min": 90 * time.Minute, "1.5h": 90 * time.Minute,
			"2d": 48 * time.Hour, "1 week": 168 * time.Hour, "100ms": 100 * time.Millisecond, "5µs": 5000, "0": 0,
		},
		map[string]string{
			"30": "write 30s", "1h30": "is not", "01:30": "is not", "1 month": "is not", "-5s": "negative",
			"999999d": "too large",
		})
}

func FuzzQuantities(f *testing.F) {
	for _, text := range []string{"1.5Gi", "500m", "1h 30m", ".5", "9223372036854775808", "1,5"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if millis, err := ParseCPU(text); err == nil && millis <= 0 {
			t.Errorf("ParseCPU gave %d", millis)
		}
		if size, err := ParseBytes(text); err == nil && size < 0 {
			t.Errorf("ParseBytes gave %d", size)
		}
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(d.String()); err != nil || again != d {
				t.Errorf("%v was read back as %v, %v", d, again, err)
			}
		}
	})
}

// FuzzAmounts reads back what Troupe prints.
func FuzzAmounts(f *testing.F) {
	for _, n := range []int64{1, 1023, 1536, 1 << 30, 1<<50 - 1} {
		f.Add(n)
	}
	f.Fuzz(func(t *testing.T, n int64) {
		if n <= 0 || n > 1<<50 {
			t.Skip("it is beyond every limit")
		}
		if got, err := ParseBytes(fmt.Sprint(n, "B")); got != n {
			t.Errorf("%d bytes read as %d, %v", n, got, err)
		}
		if got, err := ParseBytes(Bytes(n)); math.Abs(float64(got-n)) > float64(n)/100 {
			t.Errorf("%d bytes print as %s, which reads as %d, %v", n, Bytes(n), got, err)
		}
		if got, err := ParseCPU(CPU(n)); got != n {
			t.Errorf("%d thousandths print as %s, which reads as %d, %v", n, CPU(n), got, err)
		}
	})
}
