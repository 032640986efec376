package etcd

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/zap"
)

func TestEtcdsWarningsReachTheLog(t *testing.T) {
	var output strings.Builder
	logger := zap.New(newZapBridge(hclog.New(&hclog.LoggerOptions{Output: &output, DisableTime: true})))
	logger.Info("routine")
	logger.Warn(harmless[0])
	logger.Named("raft").With(zap.Int("term", 2)).Warn("slow disk", zap.String("took", "3s"))
	logger.Warn("slow disk", zap.String("took", "4s"))
	logger.Error("disk failed")
	const want = "[WARN]  raft: slow disk: term=2 took=3s\n[ERROR] disk failed\n"
	if output.String() != want {
		t.Fatalf("logged %q, want %q", output.String(), want)
	}
}
