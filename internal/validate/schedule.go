package validate

import (
	"github.com/troupe/troupe/internal/cron"
	"github.com/troupe/troupe/messages"
)

func parseSchedule(s *messages.Schedule) (*cron.Schedule, *Error) {
	zone, err := cron.Zone(s.GetTimezone())
	if err != nil {
		return nil, invalid("timezone", "%v", err)
	}
	schedule, err := cron.Parse(s.GetCron(), zone)
	if err != nil {
		return nil, invalid("schedule", "%v", err)
	}
	return schedule, nil
}

func validateSchedule(s *messages.ServiceSpec) *Error {
	switch {
	case s.Schedule == nil:
		return nil
	case !s.IsJob():
		return invalid("schedule", "is only for jobs")
	case s.Schedule.Cron == "":
		return invalid("schedule", "is needed beside timezone or overlap")
	case s.Loaded:
		return invalid("state", "cannot be loaded with a schedule, which has no tasks between its runs")
	}
	_, err := parseSchedule(s.Schedule)
	return err
}
