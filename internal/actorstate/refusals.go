package actorstate

import "fmt"

// The reasons for which a store refuses a shard's commit. Users read them as why a task has failed.
const (
	RefusedSuperseded = "a later task has taken over these actors"
	RefusedLate       = "a later commit of this task is stored already"
	RefusedDeleted    = "the state of its service was deleted, or its number of shards has changed"
	RefusedDeleting   = "the state of its service is being deleted; if this lasts, run `troupe actor rm` again"
	RefusedRestored   = "the state of its actors was restored from a backup"
)

// RefusedCount is the reason when a service has records from another shard count.
func RefusedCount(stored, asked uint32) string {
	const format = "its service has state from when it %s, and now it %s: " +
		"`troupe rm` it, and then apply it with the old number, or delete that state with `troupe actor rm`"
	before, now := fmt.Sprintf("had %d shards", stored), fmt.Sprintf("has %d shards", asked)
	if stored == 0 {
		before = "was not on demand"
	}
	if asked == 0 {
		now = "is not on demand"
	}
	return fmt.Sprintf(format, before, now)
}
