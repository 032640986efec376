package fleet

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/keys"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

var (
	spanPart = source.Pattern(`(\d+(?:\.\d+)?|\.\d+)\s*(\pL*)\s*`)
	// calendar has the weekdays, months, days, hours, minutes and zone of an event in every year, on the minute.
	calendar = source.Pattern(`^(?:([A-Za-z][A-Za-z,.-]*) ?)?(?:(?:\*-)?([\d*,./]+)-([\d*,./]+) ?)?` +
		`(?:([\d*,./]+):([\d*,./]+)(?::0?0)?)?(?: ([A-Z][\w/+-]+))?$`)
	seconds = source.Pattern(`^(?:\*-\*-\* +)?\*:\*:(\S+)$`)
	weekday = source.Pattern(`(?i)(mon|tue|wed|thu|fri|sat|sun)[a-z]*`)
)

const (
	day  = 24 * time.Hour
	year = 365*day + 6*time.Hour
)

// spanUnits has the spellings of each unit, between commas.
var spanUnits = map[string]time.Duration{
	",us,usec,µs,μs,": time.Microsecond, ",ms,msec,": time.Millisecond, ",,s,sec,second,seconds,": time.Second,
	",m,min,minute,minutes,": time.Minute, ",h,hr,hour,hours,": time.Hour, ",d,day,days,": day,
	",w,week,weeks,": 7 * day, ",month,months,": year / 12, ",y,year,years,": year,
}

// timeSpan reads a time such as 90 or 1min 30s. None, and infinity, are zero.
func (u *unit) timeSpan(o option) time.Duration {
	if strings.EqualFold(o.value, "infinity") {
		return 0
	}
	var total float64
	rest := spanPart().ReplaceAllStringFunc(o.value, func(part string) string {
		match := spanPart().FindStringSubmatch(part)
		number, _ := strconv.ParseFloat(match[1], 64)
		name := strings.ToLower(match[2])
		if match[2] == "M" {
			name = "month"
		}
		for names, size := range spanUnits {
			if strings.Contains(names, ","+name+",") {
				total += number * float64(size)
				return ""
			}
		}
		return part
	})
	if rest != "" || total > float64(10*year) {
		u.Refuse(o.at, "%s=%s is not a time such as 30 or 1min 30s, of at most ten years", o.key, o.value)
	}
	return time.Duration(total)
}

// schedule makes a job of the service that this timer starts.
func (u *unit) schedule(service *unit) {
	to := service.to
	to.SetMode(true, false)
	u.placement(to)
	triggers := u.raw("Timer", "OnCalendar", "OnUnitActiveSec", "OnUnitInactiveSec")
	if len(triggers) != 1 {
		u.Refuse(u.at,
			"must have exactly one of OnCalendar, OnUnitActiveSec and OnUnitInactiveSec, since a job has one schedule")
		return
	}
	o := u.last("Timer", triggers[0].key)
	if !strings.EqualFold(o.key, "OnCalendar") {
		to.Schedule = &messages.Schedule{Cron: "@every " + keys.FormatDuration(u.timeSpan(o))}
		u.Warn(o.at, "%s counts by the clock, not from the last run", o.key)
		return
	}
	cron, zone, ok := cronOf(o.value)
	to.Schedule = &messages.Schedule{Cron: cron, Timezone: zone}
	if !ok {
		u.Refuse(o.at, "OnCalendar=%s cannot be a schedule, which has no years or seconds, "+
			"and not both weekdays and days of the month", o.value)
	}
	hourly := strings.HasSuffix(cron, " * * * *") || strings.HasPrefix(cron, "@every")
	if ok && zone == "" && !hourly {
		u.Warn(o.at, "OnCalendar is in UTC, and not in the node's time zone: end it with a zone, "+
			"such as UTC or Europe/Paris")
	}
}

func cronOf(event string) (line, zone string, ok bool) {
	if match := seconds().FindStringSubmatch(event); match != nil {
		line, ok = foreign.EverySeconds(match[1])
		if ok {
			return line, "", true
		}
	}
	word, zone, _ := strings.Cut(event, " ")
	line, ok = map[string]string{
		"minutely": "* * * * *", "hourly": "0 * * * *", "daily": "0 0 * * *", "weekly": "0 0 * * mon",
		"monthly": "0 0 1 * *", "quarterly": "0 0 1 1,4,7,10 *", "semiannually": "0 0 1 1,7 *",
		"yearly": "0 0 1 1 *", "annually": "0 0 1 1 *",
	}[strings.ToLower(word)]
	if ok {
		return line, zone, true
	}
	match := calendar().FindStringSubmatch(strings.Join(strings.Fields(event), " "))
	if match == nil {
		return "", "", false
	}
	weekdays := strings.ToLower(weekday().ReplaceAllString(match[1], "$1"))
	days := cmp.Or(match[3], "*")
	minutes, hours, months := cmp.Or(match[5], "0"), cmp.Or(match[4], "0"), cmp.Or(match[2], "*")
	line = strings.Join([]string{minutes, hours, days, months, cmp.Or(weekdays, "*")}, " ")
	return strings.ReplaceAll(line, "..", "-"), match[6], weekdays == "" || days == "*"
}
