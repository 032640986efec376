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
