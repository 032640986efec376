package daemon

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
)

func unreadable(err error) bool {
	return errors.Is(err, storage.ErrUnreadable) || failed(err, messages.FailureCode_FAILURE_CODE_UNREADABLE)
}

// advise adds the way out of damage to a store, which only the store's owner knows.
func advise(err error, remedy string) error {
	if !unreadable(err) {
		return err
	}
	return fmt.Errorf("%w; unless a newer Troupe wrote it, %s", err, remedy)
}

func (d *Daemon) adviseOnJournal(err error) error {
	return advise(err, "delete "+d.path(journalFile)+" and start again: the tasks run on, and are adopted")
}

func (s *server) adviseOnRegistry(err error) error {
	if s.config.Role == Dev || s.config.Etcd.outside() {
		return advise(err, "restore a backup")
	}
	return advise(err, "`troupe server rm` this server and join it again with an empty data directory, or if the others have no quorum, restore a backup")
}
