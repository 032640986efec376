package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/troupe/troupe/registrar/storage/internal/layout"
)

const (
	heartbeat       = 50 * time.Millisecond
	electionTimeout = 500 * time.Millisecond
	// campaignInterval is how often a lone member that is starting is told to elect itself.
	campaignInterval = 2 * time.Millisecond
	// retainedEntries bounds the raft log in memory, where an entry may be 1 MiB.
	retainedEntries = 200
	// quota is the most that etcd supports. It is a last defence: checkpoints keep the database small.
	quota = 8 << 30
)

// member is a running etcd server with a client inside the process.
type member struct {
	dir    *directory
	etcd   *embed.Etcd
	client *clientv3.Client
}

func startMember(ctx context.Context, config Config) (*member, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	dir, err := claimDirectory(config.Dir)
	if err != nil {
		return nil, err
	}
	etcd, err := launch(dir, config.Logger)
	if err != nil {
		_ = dir.release()
		return nil, err
	}
	m := &member{dir: dir, etcd: etcd, client: v3client.New(etcd.Server)}
	if err = m.awaitReady(ctx); err == nil {
		err = dir.started()
	}
	if err != nil {
		_ = m.stop()
		return nil, err
	}
	return m, nil
}

func (m *member) stop() error {
	_ = m.client.Close() // With no connection to close, it only reports its own cancellation.
	m.etcd.Close()
	return m.dir.release()
}

func memberConfig(dir string, logger *zap.Logger) *embed.Config {
	c := embed.NewConfig()
	c.Dir = dir
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	// Nothing dials the peer URL, and neither it nor the name is the member's identity: the name is
	// published at each start, and the URL can be updated before a second member joins.
	c.Name = "troupe"
	c.AdvertisePeerUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.InitialClusterToken = rand.Text() // Gives each cluster an ID of its own.
	c.ListenPeerUrls, c.ListenClientUrls, c.AdvertiseClientUrls = nil, nil, nil
	c.AuthToken = ""

	c.TickMs, c.ElectionMs = uint(heartbeat.Milliseconds()), uint(electionTimeout.Milliseconds())
	c.SnapshotCount, c.SnapshotCatchUpEntries = retainedEntries, retainedEntries
	// etcd keeps what recovery needs whatever these say, and reads every log file when it starts.
	c.MaxSnapFiles, c.MaxWalFiles = 2, 1
	c.QuotaBackendBytes = quota
	c.WarningApplyDuration = 2 * time.Second
	return c
}

// launch starts etcd, which reports most damage to its files by a panic or a fatal log line.
func launch(dir *directory, logger hclog.Logger) (etcd *embed.Etcd, err error) {
	var fatal fatalHook
	defer fatal.launched.Store(true)
	defer func() {
		switch cause := recover(); {
		case cause == nil:
		case dir.fresh:
			err = fmt.Errorf("etcd cannot create its files: %v", cause)
		default:
			err = layout.Damaged("etcd cannot recover from its files (%v)", cause)
		}
	}()
	return embed.StartEtcd(memberConfig(dir.path, zap.New(bridge{logger}, zap.WithFatalHook(&fatal))))
}

// fatalHook turns a fatal log line into a panic that launch can recover. Afterwards the process
// exits, as etcd expects: it cannot go on after a failed write to its log.
type fatalHook struct{ launched atomic.Bool }

func (h *fatalHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	if h.launched.Load() {
		os.Exit(1)
	}
	panic(fmt.Sprint(entry.Message, " ", pairs(fields)))
}

func (m *member) awaitReady(ctx context.Context) error {
	server := m.etcd.Server
	ticker := time.NewTicker(campaignInterval)
	defer ticker.Stop()
	for {
		select {
		case <-server.ReadyNotify():
			return nil
		case <-server.StopNotify():
			return errors.New("etcd stopped as it was starting; its log says why")
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			m.campaignIfAlone(ctx)
		}
	}
}

// campaignIfAlone spares a lone member its election timeout, with the message by which a leader hands
// over to its successor. Raft ignores it until the membership is applied, so it is sent repeatedly.
func (m *member) campaignIfAlone(ctx context.Context) {
	server := m.etcd.Server
	if server.Lead() != 0 || len(server.Cluster().Members()) != 1 {
		return
	}
	self := uint64(server.MemberID())
	// If this fails, the election timeout still runs out.
	_ = server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
}
