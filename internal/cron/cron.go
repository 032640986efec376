// Package cron says when a schedule ticks.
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
	if err != nil || name == "Local" || name == "localtime" || strings.Contains(name, "//") || strings.Contains(name, ".") {
		return nil, fmt.Errorf("%q is not a time zone such as Europe/Berlin or UTC", name)
	}
	zones.Store(name, zone)
	return zone, nil
}

// Parse reads five fields, a word such as @daily, or @every and a duration.
func Parse(line string, zone *time.Location) (*Schedule, error) {
	const weekday, all = 4, 5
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
	case len(fields) == all:
		fields[weekday] = withSundayAsZero(fields[weekday])
	case len(fields) != 1 || fields[0][0] != '@':
		return nil, fmt.Errorf(`%q is not five fields (minute, hour, day, month, weekday) such as "0 3 * * *"`, line)
	}
	parsed, err := robfig.ParseStandard(strings.Join(fields, " "))
	wall, ok := parsed.(*robfig.SpecSchedule)
	if err != nil || !ok {
		return nil, fmt.Errorf("%q is not a schedule: %w", line, err)
	}
	if wall.Minute == 0 || wall.Hour == 0 {
		return nil, fmt.Errorf("%q names no time of day", line)
	}
	if wall.Location = time.UTC; wall.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, fmt.Errorf("%q names a day that never comes", line)
	}
	return &Schedule{wall: wall, zone: zone}, nil
}

var (
	daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)
	toSunday    = regexp.MustCompile(`^(?:([0-7]|[a-z]{3})-(7|sun)(?:/([1-9]))?|7)$`)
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

// Next returns the first tick after a time, or the zero time if there is none within five years.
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
		wall := s.wall.Next(from)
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

func offsetAt(at time.Time) time.Duration {
	_, seconds := at.Zone()
	return time.Duration(seconds) * time.Second
}
