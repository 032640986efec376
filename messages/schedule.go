package messages

import (
	"time"

	"github.com/troupe/troupe/internal/cron"
)

// Next returns the first tick after a time, or the zero time if there is none.
func (s *Schedule) Next(after time.Time) time.Time {
	zone, err := cron.Zone(s.GetTimezone())
	if err != nil {
		return time.Time{}
	}
	schedule, err := cron.Parse(s.GetCron(), zone)
	if err != nil {
		return time.Time{}
	}
	return schedule.Next(after)
}

func (s *Schedule) parse() (*cron.Schedule, *InvalidError) {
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

func (s *ServiceSpec) validateSchedule() *InvalidError {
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
	_, err := s.Schedule.parse()
	return err
}
