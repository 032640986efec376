// Package cron says when a schedule ticks.
//
// As in Vixie cron, a day must match both day fields if either begins with *, and otherwise only one of them.
//
// Across a change of the clocks it does as Vixie cron does. A schedule that names its hours ticks once for a
// time that comes twice, and as the clocks go forward for a time that is left out. One that ticks in every hour
// keeps its rhythm.
package cron

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // for hosts that have none

	robfig "github.com/robfig/cron/v3"
)

// Schedule is a crontab line in a time zone.
type Schedule struct {
	// wall ticks on a clock that never changes. It is nil if every is set.
	wall  *robfig.SpecSchedule
	every time.Duration
	zone  *time.Location
}

// zones keeps each zone that has been loaded, so that a file is read once and its rules stay the same.
var zones sync.Map

// Zone returns a time zone by its IANA name. Without one it is UTC.
func Zone(name string) (*time.Location, error) {
	if known, ok := zones.Load(name); ok {
		return known.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	// These would mean something else on each server.
	local := name == "Local" || name == "localtime"
	if err != nil || local || strings.Contains(name, "//") || strings.Contains(name, ".") {
		return nil, fmt.Errorf("%q is not a time zone such as Europe/Berlin or UTC", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// Parse reads five fields, a word such as @daily, or @every and a duration.
func Parse(line string, zone *time.Location) (*Schedule, error) {
	fields := strings.Fields(line)
	switch {
	case len(fields) == 2 && fields[0] == "@every":
		every, err := time.ParseDuration(inHours(fields[1]))
		if err != nil || every < time.Second {
			return nil, fmt.Errorf("@every needs a time of 1s or more, such as 90s, 6h or 1d, not %q", fields[1])
		}
		return &Schedule{every: every, zone: zone}, nil
	case strings.Contains(line, "TZ="):
		return nil, errors.New("cannot name a time zone: set timezone instead")
	case len(fields) == len(fieldRules):
		fields[weekdayField] = withSundayAsZero(fields[weekdayField])
	case len(fields) != 1 || fields[0][0] != '@':
		return nil, fmt.Errorf(`%q is not five fields (minute, hour, day, month, weekday) such as "0 3 * * *"`, line)
	}
	parsed, err := robfig.ParseStandard(strings.Join(fields, " "))
	wall, ok := parsed.(*robfig.SpecSchedule)
	if err != nil || !ok {
		return nil, fmt.Errorf("%q is not a schedule: %w", line, cmp.Or(checkSpelling(line), err))
	}
	if len(fields) == len(fieldRules) {
		wall.Dom = markStar(wall.Dom, fields[dayField])
		wall.Dow = markStar(wall.Dow, fields[weekdayField])
	}
	if wall.Minute == 0 || wall.Hour == 0 {
		return nil, fmt.Errorf("%q names no time of day", line)
	}
	wall.Location = time.UTC
	schedule := &Schedule{wall: wall, zone: zone}
	if schedule.nextOnWall(time.Unix(0, 0).UTC()).IsZero() {
		return nil, fmt.Errorf("%q names a day that never comes", line)
	}
	return schedule, nil
}

// markStar sets the bit by which the library knows that both day fields must match. By itself it would clear the bit
// for */2, and set it for 1,*.
func markStar(days uint64, field string) uint64 {
	const starBit = 1 << 63
	if field[0] == '*' || field[0] == '?' {
		return days | starBit
	}
	return days &^ starBit
}

const dayField, weekdayField = 2, 4

var fieldRules = []struct{ name, values, words string }{
	{"minute", "0 to 59", ""},
	{"hour", "0 to 23", ""},
	{"day", "1 to 31", ""},
	{"month", "1 to 12 or jan to dec", "|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"},
	{"weekday", "0 to 7 or sun to sat", "|sun|mon|tue|wed|thu|fri|sat"},
}

// checkSpelling names the field that the library could not read, which its own message does not.
func checkSpelling(line string) error {
	fields := strings.Fields(line)
	if len(fields) != len(fieldRules) {
		return errors.New("the words are @hourly, @daily, @midnight, @weekly, @monthly, @yearly, " +
			"@annually and @every TIME")
	}
	for i, rule := range fieldRules {
		value := `(\d{1,9}` + rule.words + `)`
		wellFormed := regexp.MustCompile(`(?i)^([*?]|` + value + `(-` + value + `)?)(/\d{1,9})?$`)
		for term := range strings.SplitSeq(fields[i], ",") {
			if wellFormed.MatchString(term) {
				continue
			}
			hint := ""
			if quartzTerm.MatchString(term) {
				hint = " (L, W and # are not supported: run it on more days, and let the command test the date)"
			}
			return fmt.Errorf("the %s %q must be *, or from %s, with lists, ranges and steps as in 1,3-5,*/2%s",
				rule.name, term, rule.values, hint)
		}
	}
	return nil
}

var (
	daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)
	toSunday    = regexp.MustCompile(`^(?:([0-7]|[a-z]{3})-(7|sun)(?:/([1-9]))?|7)$`)
	quartzTerm  = regexp.MustCompile(`(?i)^(\d*l|\d+w|lw)$|#`)
	weekdays    = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}
)

// inHours respells days and weeks, which the other times of a job file take and package time does not.
func inHours(duration string) string {
	return daysOrWeeks.ReplaceAllStringFunc(duration, func(term string) string {
		unit := len(term) - 1
		n, err := strconv.ParseFloat(term[:unit], 64)
		if err != nil {
			return term
		}
		return strconv.FormatFloat(n*map[byte]float64{'d': 24, 'w': 7 * 24}[term[unit]], 'f', -1, 64) + "h"
	})
}

// withSundayAsZero lists the days of whatever ends the week on Sunday, which crontabs take and the parser does not.
func withSundayAsZero(field string) string {
	const sunday = 7
	terms := strings.Split(strings.ToLower(field), ",")
	for i, term := range terms {
		match := toSunday.FindStringSubmatch(term)
		if match == nil {
			continue
		}
		first, err := strconv.Atoi(cmp.Or(match[1], term))
		if err != nil {
			first = slices.Index(weekdays, match[1])
		}
		// A range from the first day to "sun" is that day alone.
		if first < 0 || first == 0 && match[2] == "sun" {
			continue
		}
		step, _ := strconv.Atoi(cmp.Or(match[3], "1"))
		var days []string
		for day := first; day <= sunday; day += step {
			days = append(days, weekdays[day%sunday])
		}
		terms[i] = strings.Join(days, ",")
	}
	return strings.Join(terms, ",")
}

// Next returns the first tick after a time, or the zero time if there is none.
func (s *Schedule) Next(after time.Time) time.Time {
	if s.wall == nil {
		return after.Truncate(s.every).Add(s.every).In(s.zone)
	}
	const everyHour = 1<<24 - 1
	fixed := s.wall.Hour&everyHour != everyHour
	// Each turn looks at a period in which the clocks do not change.
	for within := after.In(s.zone); ; {
		start, end := within.ZoneBounds()
		if !end.IsZero() && !end.After(within) {
			// Where a zone goes by its rule and not its table, the last day of a leap year is in no period.
			end = within.Add(time.Hour)
		}
		offset := offsetAt(within)
		from := after.UTC().Add(offset)
		if fixed && !start.IsZero() {
			if shown := start.UTC().Add(offsetAt(start.Add(-1)) - 1); shown.After(from) {
				from = shown
			}
		}
		wall := s.nextOnWall(from)
		switch tick := wall.Add(-offset); {
		case wall.IsZero():
			return wall
		case end.IsZero() || tick.Before(end):
			return tick.In(s.zone)
		case fixed && wall.Before(end.Add(offsetAt(end))):
			return end
		}
		after, within = end.Add(-1), end
	}
}

// nextOnWall looks further than the library's five years, since February 29 may take 40 to fall on a Sunday again.
func (s *Schedule) nextOnWall(after time.Time) time.Time {
	const step, longestWait = 4, 40
	for years := 0; years <= longestWait; years += step {
		if tick := s.wall.Next(after.AddDate(years, 0, 0)); !tick.IsZero() {
			return tick
		}
	}
	return time.Time{}
}

func offsetAt(at time.Time) time.Duration {
	_, seconds := at.Zone()
	return time.Duration(seconds) * time.Second
}
