package named

import "strconv"

// ShardName returns what a task's state is stored under, within its service. It is part of a stored format.
func ShardName(onDemand bool, item string, slot uint64) string {
	switch {
	case onDemand:
		return "shard/" + strconv.FormatUint(slot, 10)
	case item != "":
		return "item/" + item
	}
	return "slot/" + strconv.FormatUint(slot, 10)
}
