package messages

import "time"

// DelayAfter returns the wait before a restart that follows so many earlier short runs in a row.
func (p *RestartPolicy) DelayAfter(streak uint32) time.Duration {
	delay, longest := p.GetDelay().AsDuration(), p.GetMaxDelay().AsDuration()
	for ; streak > 0 && delay > 0 && delay < longest; streak-- {
		delay *= 2
	}
	return min(delay, longest)
}

// Steady reports whether a run was too long to be part of a crash loop, so that the delay starts again.
func (p *RestartPolicy) Steady(ran time.Duration) bool { return ran > p.GetMaxDelay().AsDuration() }
