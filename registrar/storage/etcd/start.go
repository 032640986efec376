package etcd

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

const (
	// pollInterval paces the waits for what etcd does not announce.
	pollInterval = 50 * time.Millisecond
	// retainedEntries bounds the raft log in memory, where an entry may be 1 MiB.
	retainedEntries = 200
	// maxLearners leaves room for servers that join together, and for some that never arrive.
	maxLearners = 8
	// noAddress stands in for the peer address of a member with no listener. Nothing dials it.
	noAddress = "127.0.0.1:0"
)

// memberConfig configures a member that founds a cluster, or that finds its own in its directory.
func memberConfig(config Config) *embed.Config {
	c := embed.NewConfig()
	c.Dir, c.Name = config.Dir, config.Name

	c.AdvertisePeerUrls = []url.URL{*peerURL(noAddress)}
	if config.Peer != nil {
		c.AdvertisePeerUrls = []url.URL{*peerURL(config.Peer.Advertise)}
		c.PeerTLSInfo = config.Peer.clientTLS()
	}
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.InitialClusterToken = rand.Text() // Gives each cluster an ID of its own.
	// The peer listener is ours, and there is none for clients.
	c.ListenPeerUrls, c.ListenClientUrls, c.AdvertiseClientUrls = nil, nil, nil
	c.AuthToken = ""

	// etcd's check trusts no peer in its first five seconds, and a frozen one for five more. Instead,
	// a learner votes only at its own request, and RemoveMember checks which members answer.
	c.StrictReconfigCheck = false
	c.MaxLearners = maxLearners

	c.PreVote = true
	c.ElectionMs = uint(config.ElectionTimeout.Milliseconds())
	c.TickMs = c.ElectionMs / heartbeatsPerElection
	c.SnapshotCount, c.SnapshotCatchUpEntries = retainedEntries, retainedEntries
	// etcd keeps what recovery needs whatever these say, and reads every log file when it starts.
	c.MaxSnapFiles, c.MaxWalFiles = 2, 1
	// The write-ahead log makes a write durable. Each commit of the database only holds writes up for two more syncs.
	c.BackendBatchInterval = time.Second
	// By default a compaction gets through fewer keys a second than actors can write.
	c.CompactionBatchLimit, c.CompactionSleepInterval = 4000, 2*time.Millisecond
	c.QuotaBackendBytes = config.Quota
	c.WarningApplyDuration = 2 * time.Second
	return c
}

// launch starts etcd, which reports most damage to its files by a panic or a fatal log line.
func (m *member) launch(c *embed.Config) (etcd *embed.Etcd, err error) {
	fatal := fatalHook{broken: m.config.Broken}
	defer fatal.launched.Store(true)
	defer func() {
		switch cause := recover(); {
		case cause == nil:
		case m.dir.fresh:
			err = fmt.Errorf("etcd cannot create its files: %v", cause)
		default:
			err = layout.Damaged("etcd cannot recover from its files (%v)", cause)
		}
	}()
	logger := m.logger.WithOptions(zap.WithFatalHook(&fatal), zap.WithPanicHook(&fatal))
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)
	etcd, err = embed.StartEtcd(c)
	if errors.Is(err, wal.ErrCRCMismatch) {
		err = layout.Damaged("etcd's write-ahead log is damaged (%v)", err)
	}
	return etcd, err
}

// fatalHook takes the log lines after which etcd panics or exits. During the launch it turns them into a
// panic that launch can recover. Afterwards the process must end, as etcd expects.
type fatalHook struct {
	launched atomic.Bool
	broken   func(error)
}

func (h *fatalHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	cause := entry.Message
	if len(fields) > 0 {
		cause += fmt.Sprint(" ", pairs(fields))
	}
	// Raft's goroutine begins during the launch, and nothing recovers a panic there.
	inRaft := entry.LoggerName == "raft"
	if h.broken != nil && (h.launched.Load() || inRaft) {
		h.broken(fatalError(cause, inRaft))
	}
	if h.launched.Load() && entry.Level == zapcore.FatalLevel {
		os.Exit(1)
	}
	panic(cause)
}

// fatalError explains the log line after which etcd ends. Raft logs one only if its log contradicts itself or the
// leader.
func fatalError(cause string, inRaft bool) error {
	switch {
	case inRaft && strings.HasPrefix(cause, "tocommit("):
		return layout.Damaged("this server lacks writes that it once acknowledged, " +
			"as when its disk is rolled back to a snapshot or its data directory to a copy")
	case inRaft:
		return layout.Damaged("etcd's log is inconsistent (%s)", cause)
	}
	return fmt.Errorf("etcd cannot go on: %s", cause)
}
