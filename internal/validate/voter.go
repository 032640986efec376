package validate

import (
	"cmp"
	"fmt"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	maxEntryBytes = 64 << 10
	maxEditBytes  = 1 << 20
)

// EditVoterStateRequest checks all that can be checked without a cluster.
func EditVoterStateRequest(r *messages.EditVoterStateRequest) error {
	if err := Name(r.GetVoter()); err != nil {
		return fmt.Errorf("the voter's name: %w", err)
	}
	problem := validateRequestID(r.RequestId)
	total := 0
	check := func(key string, value []byte) {
		total += len(key) + len(value)
		if key == "" || len(key) > maxRecordBytes || syntax.NotText(key) || len(value) > maxEntryBytes {
			problem = cmp.Or(problem,
				fmt.Errorf("entry %.40q: a key has from 1 to %d bytes of text, and a value at most %d KiB", key,
					maxRecordBytes, maxEntryBytes>>10))
		}
	}
	for _, entry := range r.Put {
		check(entry.GetKey(), entry.GetValue())
	}
	for _, key := range r.Delete {
		check(key, nil)
	}
	if problem == nil && total > maxEditBytes {
		return fmt.Errorf("a voter's state changes by at most %d KiB at once", maxEditBytes>>10)
	}
	return problem
}
