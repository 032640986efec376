package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

var errRemoved = errors.New("removed from the cluster")

func hasCode(err error, code messages.FailureCode) bool {
	failure, ok := errors.AsType[*messages.Failure](err)
	return ok && failure.Code == code
}

func isRemoved(err error) bool { return hasCode(err, messages.FailureCode_FAILURE_CODE_REMOVED) }

func isUnreadable(err error) bool {
	return errors.Is(err, storage.ErrUnreadable) || hasCode(err, messages.FailureCode_FAILURE_CODE_UNREADABLE)
}

// isTransient reports whether a later start could succeed with the same settings, as when the machine has yet to get
// its address. Such a failure must not look like bad usage, after which systemd does not start a daemon again.
func isTransient(err error) bool {
	causes := []error{
		errNoAddress, syscall.EADDRNOTAVAIL, syscall.ENOSPC, syscall.EDQUOT, syscall.ENFILE, syscall.ENOMEM,
	}
	_, unresolved := errors.AsType[*net.DNSError](err)
	return unresolved || slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// exitError gives an error that ends the daemon its message and its exit status. If the daemon was removed from its
// cluster, it also makes sure that it leaves no tasks behind and never runs again.
func (d *Daemon) exitError(err error) error {
	if isUnreadable(err) {
		return exit.Usage.Wrap(err)
	}
	if !errors.Is(err, errRemoved) && !errors.Is(err, etcd.ErrRemoved) {
		return err
	}
	if d.node != nil {
		d.node.stopTasksForGood("its server was removed")
	}
	removal := fmt.Errorf("this %s, %s, was removed from its cluster: "+
		"to join again, start with an empty data directory in place of %s",
		d.config.Role, cmp.Or(d.Name, d.state.get().Name), d.root)
	return exit.Failed.Wrap(errors.Join(removal, d.state.update(func(s *state) { s.Removed = true })))
}

// withRemedy adds what to do about it to an error that reports a damaged store. It returns others as they are.
func withRemedy(err error, remedy string) error {
	if !isUnreadable(err) {
		return err
	}
	return fmt.Errorf("%w; unless a newer Troupe wrote it, %s", err, remedy)
}

func (d *Daemon) withJournalRemedy(err error) error {
	return withRemedy(err, "delete "+d.path(journalFile)+" and start again: the tasks run on, and are adopted")
}

func (s *server) withRegistryRemedy(err error) error {
	if s.config.Role == Dev || s.config.Etcd.outside() {
		return withRemedy(err, "restore a backup")
	}
	return withRemedy(err, "`troupe server rm` this server and join it again with an empty data directory, "+
		"or if the others have no quorum, restore a backup")
}
