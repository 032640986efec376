package nomad

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/jobfile/internal/foreign"
	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/messages"
)

const (
	restartAttempts  = 3
	batchReschedules = 1
	restartDelay     = 15 * time.Second
)

// policies reads what a task inherits from its group and its job.
func (t *task) policies() {
	to := t.to
	to.SetCount(t.group.count("count", 1))
	to.Priority = t.job.count("priority", 0)
	for _, level := range []block{t.job, t.group, t.block} {
		maps.Copy(to.Labels, level.pairs("meta"))
		for _, constraint := range level.all("constraint") {
			t.constrain(constraint, level.kind == "job")
		}
		for _, spread := range level.all("spread") {
			if to.Placement.Spread != "" {
				t.Warn(spread.at, "this spread replaces the one before it: Troupe spreads over one label")
			}
			to.Placement.Spread = nodeKey(spread.text("attribute"))
			warnOfLabel(spread, spread.text("attribute"))
		}
		if delay := level.duration("shutdown_delay"); delay > 0 {
			to.Stop.Drain = foreign.Duration(to.Stop.Drain.AsDuration() + delay)
			t.Warn(level.position("shutdown_delay"), "shutdown_delay lasts only while connections that Troupe "+
				"forwards are open")
		}
	}
	if to.IsJob() {
		t.retry()
	} else {
		t.update()
		t.restart()
	}
	if periodic := t.job.one("periodic"); periodic.exists() {
		t.schedule(periodic)
	}
}

// inherit returns the block of a kind that decides a key: the innermost that has it, or else an empty one.
func (t *task) inherit(kind, key string) block {
	found := t.one(kind)
	for _, level := range []block{t.job, t.group, t.block} {
		if b := level.one(kind); b.has(key) {
			b.skip(key)
			found = b
		}
	}
	return found
}

func (t *task) update() {
	to := t.to.Update
	to.Order = messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST
	to.OnFailure = messages.UpdateFailure_UPDATE_FAILURE_PAUSE
	if b := t.inherit("update", "max_parallel"); b.has("max_parallel") {
		to.Parallelism = new(b.count("max_parallel", 1))
	}
	if b := t.inherit("update", "canary"); b.number("canary", 0) > 0 {
		to.Order = messages.UpdateOrder_UPDATE_ORDER_UNSPECIFIED
		b.Warn(b.position("canary"), "canary only starts a new task before the old one stops, where that is safe: "+
			"nothing waits to be promoted")
	}
	if t.inherit("update", "auto_revert").flag("auto_revert") {
		to.OnFailure = messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK
	}
	if b := t.inherit("update", "min_healthy_time"); b.has("min_healthy_time") {
		to.MinHealthy = durationpb.New(b.duration("min_healthy_time"))
	}
	to.Deadline = foreign.Duration(t.inherit("update", "healthy_deadline").duration("healthy_deadline"))
}

// restart is for a service, which Nomad reschedules without end once its restarts are spent.
func (t *task) restart() {
	t.to.SetDelay(t.inherit("restart", "delay").duration("delay"))
	t.inherit("restart", "interval")
	t.inherit("restart", "mode")
	if b := t.inherit("restart", "attempts"); b.has("attempts") {
		b.Warn(b.position("attempts"), "attempts does not limit a service, which is restarted for as long as "+
			"Nomad would reschedule it: for ever")
	}
}

// retry is for a job.
func (t *task) retry() {
	t.to.SetDelay(restartDelay)
	if b := t.inherit("restart", "delay"); b.has("delay") {
		t.to.SetDelay(b.duration("delay"))
	}
	runs := 1 + uint64(t.inherit("restart", "attempts").count("attempts", restartAttempts))
	window := t.inherit("restart", "interval").duration("interval")
	// Each allocation that is rescheduled has all the restarts again.
	var reschedules int64
	if t.job.word("type") == "batch" {
		reschedules = batchReschedules
	}
	allocations := 1 + uint64(t.inherit("reschedule", "attempts").count("attempts", reschedules))
	unlimited := t.inherit("reschedule", "unlimited").flag("unlimited")
	if t.inherit("restart", "mode").word("mode") == "delay" || unlimited {
		t.to.Restart.MaxAttempts = new(uint32(0))
		return
	}
	t.to.Restart.MaxAttempts = new(foreign.Count(runs * allocations))
	t.to.Restart.Window = foreign.Duration(window * time.Duration(allocations))
}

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
