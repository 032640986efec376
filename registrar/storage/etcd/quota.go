package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
)

const (
	// quotaCheckInterval is how often a member looks at its size and at the alarms, which costs no I/O.
	quotaCheckInterval = 250 * time.Millisecond
	// recoveryWait is how long after an alarm writes still wait for room, and do not fail.
	recoveryWait = 8 * time.Second
	// recoveryRetry is the pause after a try that made no room.
	recoveryRetry = 5 * time.Second
	// defragStagger separates the members' routine defragmentations, unless the config says otherwise.
	defragStagger = time.Minute
	// defragInterval is the least time between two routine defragmentations of one member.
	defragInterval = 10 * time.Minute
)

// ErrFull is wrapped by the errors of a store whose etcd has reached its quota, and so refuses writes.
var ErrFull = errors.New("etcd is full")

var errOutsideFull = fmt.Errorf("%w: with etcdctl, compact its history, `defrag` each member and then `alarm disarm`; "+
	"to keep it from filling again, run it with --auto-compaction-retention or a higher --quota-backend-bytes", ErrFull)

// isNoSpace goes by the text, which is all that is left of the error in an embedded member's client.
func isNoSpace(err error) bool { return strings.Contains(err.Error(), rpctypes.ErrNoSpace.Error()) }

func spaceAlarms(alarms []*etcdserverpb.AlarmMember) []*etcdserverpb.AlarmMember {
	return slices.DeleteFunc(alarms, func(alarm *etcdserverpb.AlarmMember) bool {
		return alarm.Alarm != etcdserverpb.AlarmType_NOSPACE
	})
}

// Full returns an error that wraps [ErrFull] and says what to do, if etcd answers that it is full. Otherwise it is nil.
// A busy etcd may not answer in time, so its last answer stands for a while.
func (c *Client) Full(ctx context.Context) error {
	const answerLife = 15 * time.Second
	listed, err := c.client.AlarmList(ctx)
	if err == nil && len(spaceAlarms(listed.Alarms)) > 0 {
		c.fullUntil.Store(new(time.Now().Add(answerLife)))
	} else if err == nil {
		c.fullUntil.Store(nil)
	}
	if until := c.fullUntil.Load(); until != nil && time.Now().Before(*until) {
		return errOutsideFull
	}
	return nil
}

// full implements host. Only its operator may defragment an outside etcd.
func (*outsideHost) full() error { return errOutsideFull }

// Full returns an error that wraps [ErrFull] while any member is full, and otherwise nil.
func (s *Store) Full(context.Context) error {
	if len(spaceAlarms(s.member.server.Alarms())) == 0 {
		return nil
	}
	return s.member.fullError()
}

// Size returns the size of the member's database, and the size at which it would refuse writes.
func (s *Store) Size() (bytes, limit int64) { return s.member.size.Load(), s.member.config.Quota }

func (m *member) fullError() error {
	return fmt.Errorf("%w: a server's database has reached its quota, which here is %s",
		ErrFull, units.Bytes(m.config.Quota))
}

// full implements host. The members make room by themselves, which is worth a short wait.
func (m *member) full() error {
	if since := m.fullSince.Load(); since != nil && time.Since(*since) > recoveryWait {
		return m.fullError()
	}
	return transientError{m.fullError()}
}

// enforceQuota keeps the member's database below its quota, for as long as the store is open.
//
// etcd holds the size of the file against the quota, and only a defragmentation shrinks that. It stops the member
// from applying entries while it copies what is in use, but not from voting or from storing them.
func (m *member) enforceQuota() {
	var fragmentedSince, notBefore time.Time
	for ctx := m.kv.ctx; ctx.Err() == nil; retry.Sleep(ctx, quotaCheckInterval) {
		if len(spaceAlarms(m.server.Alarms())) > 0 {
			m.recoverFromFull(ctx)
		}
		switch size, inUse := m.measure(); {
		case size < m.config.Quota/2 || inUse > size/2 || time.Now().Before(notBefore):
			fragmentedSince = time.Time{}
		case fragmentedSince.IsZero():
			fragmentedSince = time.Now()
		case time.Since(fragmentedSince) > m.defragDelay():
			// Every write waits for the leader to apply it, so the leader hands over first.
			m.resign()
			if !leads(m.server) || m.alone() {
				m.defragment()
				notBefore = time.Now().Add(defragInterval)
			}
		}
	}
}

func (m *member) measure() (size, inUse int64) {
	backend := m.server.Backend()
	size, inUse = backend.Size(), backend.SizeInUse()
	m.size.Store(size)
	m.inUse.Store(inUse)
	return size, inUse
}

// space implements host.
func (m *member) space(context.Context) (inUse, quota int64, err error) {
	return m.inUse.Load(), m.config.Quota, nil
}

// space implements host. An etcd with authentication on may answer only its root user.
func (t *outsideHost) space(ctx context.Context) (inUse, quota int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	maintenance := etcdserverpb.NewMaintenanceClient(t.client.ActiveConnection())
	status, err := maintenance.Status(ctx, &etcdserverpb.StatusRequest{})
	return status.GetDbSizeInUse(), status.GetDbSizeQuota(), err
}

// defragDelay is how long this member puts off a routine defragmentation. All members fill alike, so they
// go one after another, and the leader last.
func (m *member) defragDelay() time.Duration {
	members := m.server.Cluster().Members()
	place := slices.IndexFunc(members, func(other *membership.Member) bool { return other.ID == m.server.MemberID() })
	if leads(m.server) {
		place = len(members)
	}
	return time.Duration(place+1) * m.config.defragStagger
}

func (m *member) defragment() {
	before, _ := m.measure()
	if err := m.server.Defragment(); err != nil {
		m.config.Logger.Error("etcd's database could not be defragmented, which takes free disk space for a copy",
			"error", err)
		return
	}
	after, _ := m.measure()
	m.config.Logger.Info("defragmented etcd's database", "from", units.Bytes(before), "to", units.Bytes(after))
}

// recoverFromFull returns when no member is full any more. Nothing can be written until then, so nobody takes turns.
func (m *member) recoverFromFull(ctx context.Context) {
	m.fullSince.Store(new(time.Now()))
	defer m.fullSince.Store(nil)
	m.config.Logger.Warn("etcd is full; compacting and defragmenting it", "quota", units.Bytes(m.config.Quota))
	// Any write has to fit in what is left, or it would only raise the alarm again.
	target := m.config.Quota - max(m.config.Quota/16, 2*int64(budget.Bytes))
	for tries := 0; ctx.Err() == nil && len(spaceAlarms(m.server.Alarms())) > 0; tries++ {
		if size, _ := m.measure(); size > target {
			m.compactAll(ctx)
			// What a compaction frees is counted late, so the first try does not go by that.
			if _, inUse := m.measure(); tries == 0 || inUse <= target {
				m.defragment()
			}
		}
		size, _ := m.measure()
		if size <= target {
			m.disarm(ctx)
			retry.Sleep(ctx, quotaCheckInterval)
			continue
		}
		if tries == 0 {
			m.config.Logger.Error("etcd is still full, and takes no writes until its quota is raised",
				"size", units.Bytes(size))
		}
		retry.Sleep(ctx, recoveryRetry)
	}
}

func (m *member) compactAll(ctx context.Context) {
	if got, err := m.kv.get(ctx, m.kv.prefix); err == nil {
		m.kv.compactPastPins(ctx, got.Header.Revision)
	}
}

// disarm ends this member's alarm, and those of members that are not there to end their own. One that
// comes back full raises it again.
func (m *member) disarm(ctx context.Context) {
	for _, alarm := range spaceAlarms(m.server.Alarms()) {
		id := types.ID(alarm.MemberID)
		other := m.server.Cluster().Member(id)
		if other != nil && id != m.server.MemberID() && len(m.responding(ctx, []*membership.Member{other}, 1)) > 0 {
			continue
		}
		request := &etcdserverpb.AlarmRequest{
			Action: etcdserverpb.AlarmRequest_DEACTIVATE, MemberID: alarm.MemberID, Alarm: alarm.Alarm,
		}
		// If this fails, the alarm is still there at the next look.
		_ = m.kv.request(ctx, "end an alarm of", func(ctx context.Context) error {
			_, err := m.server.Alarm(ctx, request)
			return err
		})
	}
}
