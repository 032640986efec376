package cron_test

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/cron"
)

func TestTicks(t *testing.T) {
	for _, c := range []struct{ name, line, zone, after, want string }{
		{"UTC by default", "0 3 * * *", "", "2027-01-01T03:00:00Z", "01-02 03:00 +00, 01-03 03:00 +00"},
		{"a zone", "0 3 * * *", "Asia/Tokyo", "2027-01-01T00:00:00Z", "01-02 03:00 +09"},
		{"a time that is left out", "30 2 * * *", "Europe/Berlin", "2027-03-27T00:00:00Z",
			"03-27 02:30 +01, 03-28 03:00 +02, 03-29 02:30 +02"},
		{"several that are left out", "0,30 2,3 * * *", "Europe/Berlin", "2027-03-28T00:00:00Z",
			"03-28 03:00 +02, 03-28 03:30 +02, 03-29 02:00 +02"},
		{"a time that comes twice", "30 2 * * *", "Europe/Berlin", "2027-10-31T00:00:00Z",
			"10-31 02:30 +02, 11-01 02:30 +01"},
		{"from within the second time", "30 2 * * *", "Europe/Berlin", "2027-10-31T01:10:00Z", "11-01 02:30 +01"},
		{"the first time after those", "0 3 * * *", "Europe/Berlin", "2027-10-31T00:00:00Z",
			"10-31 03:00 +01, 11-01 03:00 +01"},
		{"hourly in autumn", "30 * * * *", "Europe/Berlin", "2027-10-31T00:00:00Z",
			"10-31 02:30 +02, 10-31 02:30 +01, 10-31 03:30 +01"},
		{"hourly in spring", "@hourly", "Europe/Berlin", "2027-03-27T23:30:00Z",
			"03-28 01:00 +01, 03-28 03:00 +02, 03-28 04:00 +02"},
		{"no midnight", "@daily", "America/Havana", "2027-03-13T12:00:00Z", "03-14 01:00 -04, 03-15 00:00 -04"},
		{"across many changes", "0 12 29 2 *", "America/New_York", "2026-01-01T00:00:00Z", "02-29 12:00 -05"},
		{"far ahead", "0 0 1 1 *", "Europe/Berlin", "2039-06-01T00:00:00Z",
			"01-01 00:00 +01, 01-01 00:00 +01, 01-01 00:00 +01"},
		{"Sunday as 7", "0 0 * * 6-7", "", "2027-01-01T00:00:00Z", "01-02 00:00 +00, 01-03 00:00 +00, 01-09 00:00 +00"},
		{"a range to Sunday", "0 0 * * Fri-Sun", "", "2027-01-01T00:00:00Z",
			"01-02 00:00 +00, 01-03 00:00 +00, 01-08 00:00 +00"},
		{"steps to Sunday", "0 0 * * wed-sun/2", "", "2027-01-01T00:00:00Z",
			"01-03 00:00 +00, 01-06 00:00 +00, 01-08 00:00 +00"},
		{"from Sunday to Sunday", "0 0 * * sun-sun,7,7-7", "", "2027-01-01T00:00:00Z",
			"01-03 00:00 +00, 01-10 00:00 +00"},
		{"the whole week", "0 0 * * 0-7", "", "2027-01-01T00:00:00Z",
			"01-02 00:00 +00, 01-03 00:00 +00, 01-04 00:00 +00"},
		{"every day", "@every 1d", "", "2027-01-01T00:07:00Z", "01-02 00:00 +00, 01-03 00:00 +00"},
		{"every week", "@every 0.5w3d12h", "", "2027-01-01T00:07:00Z", "01-04 00:00 +00, 01-11 00:00 +00"},
		{"a day or a weekday", "0 0 5 * sun", "", "2027-01-01T00:00:00Z", "01-03 00:00 +00, 01-05 00:00 +00"},
		{"the second Sunday", "0 0 8-14 * */7", "", "2027-01-01T00:00:00Z", "01-10 00:00 +00, 02-14 00:00 +00"},
		{"odd days that are Mondays", "0 0 */2 * mon", "", "2027-01-01T00:00:00Z", "01-11 00:00 +00, 01-25 00:00 +00"},
		{"odd days or Mondays", "0 0 1-31/2 * mon", "", "2027-01-02T00:00:00Z", "01-03 00:00 +00, 01-04 00:00 +00"},
		{"a star that is not first", "0 0 1,* * mon", "", "2027-01-01T00:00:00Z", "01-02 00:00 +00, 01-03 00:00 +00"},
		{"decades apart", "0 0 29 2 */7", "Europe/Berlin", "2033-01-01T00:00:00Z", "02-29 00:00 +01, 02-29 00:00 +01"},
		{"every", "@every 20m", "", "2027-01-01T00:07:00Z", "01-01 00:20 +00, 01-01 00:40 +00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			zone, err := cron.Zone(c.zone)
			if err != nil {
				t.Fatal(err)
			}
			schedule, err := cron.Parse(c.line, zone)
			if err != nil {
				t.Fatal(err)
			}
			at, _ := time.Parse(time.RFC3339, c.after)
			var ticks []string
			for range strings.Split(c.want, ",") {
				at = schedule.Next(at)
				ticks = append(ticks, at.Format("01-02 15:04 -07"))
			}
			if got := strings.Join(ticks, ", "); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"":                   "not five fields",
		"0 0 3 * * *":        "not five fields",
		"61 * * * *":         "above maximum",
		"*/0 * * * *":        "positive",
		", * * * *":          "names no",
		"0 0 30 2 *":         "never comes",
		"TZ=UTC":             "set timezone",
		"0 0 * * fry-sun":    "not a schedule",
		"0 0 L * *":          `the day "L" must be *, or from 1 to 31`,
		"0 0 * * 5#2":        "L, W and # are not supported",
		"0 */x * * *":        `the hour "*/x"`,
		"@every 1.2.3d":      "1s or more",
		"@every 99999w":      "1s or more",
		"@reboot":            "not a schedule",
		"@every 10ms":        "1s or more",
		"CRON_TZ=UTC @daily": "set timezone",
	} {
		if _, err := cron.Parse(line, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", line, err, want)
		}
	}
	for _, name := range []string{"Local", "Mars/Olympus", "../UTC", "./UTC"} {
		if _, err := cron.Zone(name); err == nil {
			t.Errorf("%q was taken for a time zone", name)
		}
	}
}
