package nomad

import (
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

var longName = source.Pattern(`(?i)\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec|sun|mon|tue|wed|thu|fri|sat)[a-z]+`)

func (t *task) schedule(b block) {
	lines := b.list("crons")
	if b.has("cron") {
		lines = append(lines, b.text("cron"))
	}
	if len(lines) != 1 {
		b.Refuse(b.at, "periodic must have exactly one cron, since a job has one schedule")
		return
	}
	// Six fields end with the year, and seven begin with the second as well.
	fields := strings.Fields(lines[0])
	if len(fields) == 7 {
		fields = withoutSeconds(b, fields)
	}
	if len(fields) == 6 {
		if fields[5] != "*" {
			b.Refuse(b.at, "%q names a year, and a schedule cannot", lines[0])
		}
		fields = fields[:5]
	}
	if len(fields) == 5 {
		toCrontab(fields)
	}
	t.to.Schedule = &messages.Schedule{Cron: strings.Join(fields, " "), Timezone: b.text("time_zone")}
	if !b.flag("prohibit_overlap") {
		b.Warn(b.at, "runs never overlap, as with prohibit_overlap = true")
	}
	if b.has("enabled") && !b.flag("enabled") {
		b.Refuse(b.position("enabled"), "a schedule cannot be disabled in the file: remove this, and use `troupe stop`")
	}
}

func withoutSeconds(b block, fields []string) []string {
	if every, ok := foreign.EverySeconds(fields[0]); ok && strings.Trim(strings.Join(fields[1:], ""), "*?") == "" {
		return []string{every}
	}
	if second, err := strconv.Atoi(fields[0]); err != nil {
		b.Refuse(b.at, "the seconds of a cron can be only one number, "+
			"or a step such as */5 with * in every other field")
	} else if second != 0 {
		b.Warn(b.at, "the job starts on the minute, not %d seconds after it", second)
	}
	return fields[1:]
}

// toCrontab rewrites five fields so that they mean in a crontab what they mean in Nomad. There, if both day fields are
// restricted, a day need match only one. A crontab agrees only if neither field begins with *, as a step may.
func toCrontab(fields []string) {
	const day, month, weekday = 2, 3, 4
	for _, i := range []int{day, month, weekday} {
		fields[i] = longName().ReplaceAllString(fields[i], "$1")
		if terms := strings.Split(fields[i], ","); slices.Contains(terms, "*") || slices.Contains(terms, "?") {
			fields[i] = "*"
		}
	}
	if fields[day] != "*" && fields[weekday] != "*" {
		fields[day] = strings.ReplaceAll(fields[day], "*", "1-31")
		fields[weekday] = strings.ReplaceAll(fields[weekday], "*", "0-6")
	}
}
