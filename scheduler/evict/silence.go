package evict

import "time"

const (
	// A node loses its shards once it has missed missedHeartbeats, but never before leastSilence.
	missedHeartbeats = 3
	leastSilence     = 3 * time.Second
)

// Silence decides when a node has been silent for long enough to lose its shards. Silence counts only while the leader
// runs and hears other nodes. Otherwise the fault is more likely the leader's, or it has only just been elected.
type Silence struct {
	// lastHeard is when any node was last heard, and lastCheck the time of the last Check.
	lastHeard, lastCheck time.Time
	// countsFrom is since when every check has found the leader able to hear.
	countsFrom time.Time
}

// Heard notes that some node has spoken.
func (s *Silence) Heard(now time.Time) { s.lastHeard = now }

// Check is to be called several times in each interval between heartbeats. Deaf is set if the leader is known to be
// turning nodes away.
func (s *Silence) Check(now time.Time, interval time.Duration, deaf bool) {
	stoodStill := now.Sub(s.lastCheck) > interval
	hearsNobody := now.Sub(s.lastHeard) > interval+interval/2
	if deaf || stoodStill || hearsNobody {
		s.countsFrom = now
	}
	s.lastCheck = now
}

// TooLong reports whether a node that was last heard at a time had, by the last Check, been silent for too long.
func (s *Silence) TooLong(heard time.Time, interval time.Duration) bool {
	silent := min(s.lastCheck.Sub(heard), s.lastCheck.Sub(s.countsFrom))
	return silent >= max(leastSilence, missedHeartbeats*interval)
}
