package units

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	// leastBareBytes is the smallest size that is believed without a unit.
	leastBareBytes = 1 << 20
	day            = 24 * time.Hour
)

// ErrNoCPU is about a number of CPUs that is zero.
var ErrNoCPU = errors.New("is no CPU at all: give at least 0.001, or leave it out")

// amountPattern bounds the digits, so that arithmetic on them is bounded too.
var amountPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\+?((?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:e[-+]?[0-9]{1,2})?) *(\pL*) *`)
})

var (
	cpuUnits  = scales(map[int64]string{1: "m", 1000: "cpu cpus core cores"})
	byteUnits = scales(map[int64]string{
		1:       "b byte bytes",
		1 << 10: "k kb ki kib",
		1 << 20: "m mb mi mib",
		1 << 30: "g gb gi gib",
		1 << 40: "t tb ti tib",
		1 << 50: "p pb pi pib",
	})
	timeUnits = scales(map[int64]string{
		int64(time.Nanosecond):  "ns",
		int64(time.Microsecond): "us \u00b5s \u03bcs",
		int64(time.Millisecond): "ms",
		int64(time.Second):      "s sec secs second seconds",
		int64(time.Minute):      "m min mins minute minutes",
		int64(time.Hour):        "h hr hrs hour hours",
		int64(day):              "d day days",
		int64(7 * day):          "w week weeks",
	})
)

func scales(spellings map[int64]string) map[string]int64 {
	byName := map[string]int64{}
	for scale, names := range spellings {
		for name := range strings.FieldsSeq(names) {
			byName[name] = scale
		}
	}
	return byName
}

// ParseCPU reads a number of CPUs, such as "2", "0.5" or "500m", as thousandths. Zero is refused.
func ParseCPU(text string) (millis int64, err error) {
	amount, bare := parseAmount(text, cpuUnits, false)
	if bare {
		amount.Mul(amount, big.NewRat(1000, 1))
	}
	switch {
	case amount == nil:
		return 0, malformed(text, "a number of CPUs, such as 2, 0.5 or 500m")
	case amount.Sign() == 0:
		return 0, fmt.Errorf("%s %w", Quote(text), ErrNoCPU)
	case !amount.IsInt():
		return 0, fmt.Errorf("%s is finer than a thousandth of a CPU: round it", Quote(text))
	}
	return roundUp(text, amount)
}

// ParseDevices reads a number of devices, such as "2" or "0.25", as thousandths.
func ParseDevices(text string) (millis int64, err error) {
	amount, bare := parseAmount(text, nil, false)
	if !bare {
		return 0, malformed(text, "a number of devices, such as 2, or 0.25 for a share of one")
	}
	amount.Mul(amount, big.NewRat(1000, 1))
	if !amount.IsInt() {
		return 0, fmt.Errorf("%s is finer than a thousandth of a device: round it", Quote(text))
	}
	return roundUp(text, amount)
}

// ParseBytes reads a size such as "256MiB", "256M" or "1.5 gb". Every unit is a power of 1024. A
// number without a unit is bytes, and is refused if it is so small that a unit was surely forgotten.
func ParseBytes(text string) (int64, error) {
	amount, bare := parseAmount(text, byteUnits, false)
	switch {
	case amount == nil:
		return 0, malformed(text, "a size, such as 256MiB or 1.5GiB")
	case bare && amount.Sign() > 0 && amount.Cmp(big.NewRat(leastBareBytes, 1)) < 0:
		return 0, fmt.Errorf("%s has no unit: write %[1]sMiB or %[1]sGiB", strings.TrimSpace(text))
	}
	return roundUp(text, amount)
}

// ParseDuration reads a time such as "90s", "1h30m" or "2 days". Only zero may go without a unit.
func ParseDuration(text string) (time.Duration, error) {
	amount, bare := parseAmount(text, timeUnits, true)
	switch {
	case amount == nil:
		return 0, malformed(text, "a time, such as 500ms, 90s, 1h30m or 2d")
	case bare && amount.Sign() > 0:
		return 0, fmt.Errorf("%s has no unit: write %[1]ss for seconds or %[1]sm for minutes", strings.TrimSpace(text))
	}
	nanos, err := roundUp(text, amount)
	return time.Duration(nanos), err
}

// parseAmount reads a number with a unit, or a sum of several. It returns nil if the text is neither,
// and reports whether it is one number with no unit.
func parseAmount(text string, scaleOf map[string]int64, sum bool) (amount *big.Rat, bare bool) {
	rest := strings.ToLower(strings.Join(strings.Fields(text), " "))
	for rest != "" {
		match := amountPattern().FindStringSubmatch(rest)
		if match == nil || amount != nil && !sum {
			return nil, false
		}
		rest = rest[len(match[0]):]
		term, ok := new(big.Rat).SetString(match[1])
		scale, known := scaleOf[match[2]]
		switch {
		case ok && match[2] == "" && rest == "" && amount == nil:
			return term, true
		case !ok || !known:
			return nil, false
		case amount == nil:
			amount = new(big.Rat)
		}
		amount.Add(amount, term.Mul(term, big.NewRat(scale, 1)))
	}
	return amount, false
}

func roundUp(text string, amount *big.Rat) (int64, error) {
	whole := new(big.Int).Quo(amount.Num(), amount.Denom())
	if !amount.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%s is too large", Quote(text))
	}
	return whole.Int64(), nil
}

func malformed(text, expected string) error {
	switch {
	case strings.HasPrefix(strings.TrimSpace(text), "-"):
		return fmt.Errorf("%s is negative: it must be %s", Quote(text), expected)
	case strings.Contains(text, ","):
		return fmt.Errorf("%s has a comma: write a point for a fraction, and nothing between thousands", Quote(text))
	}
	return fmt.Errorf("%s is not %s", Quote(text), expected)
}

// Quote shows a user's text in a message: on one line, and cut short if it is long.
func Quote(text string) string {
	const shown = 60
	if utf8.RuneCountInString(text) > shown {
		return fmt.Sprintf("%.*q...", shown, text)
	}
	return strconv.Quote(text)
}

// ShellWord returns text as one word of a shell, in which nothing is expanded. It adds quotes only if they are needed.
func ShellWord(text string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
	if text != "" && strings.Trim(text, plain) == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
