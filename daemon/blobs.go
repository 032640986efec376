package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/troupe/troupe/daemon/internal/blobstore"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/bucket"
	"github.com/troupe/troupe/internal/blob/disk"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// onDisks is the value of Config.Blobs that names no bucket.
	onDisks = "disks"
)

// chooseBucket returns the bucket that the config names, or else the one of the last start. Nil is none.
func (c *Config) chooseBucket(before state) (*bucket.Location, error) {
	text := cmp.Or(c.Blobs, before.Blobs, onDisks)
	if text == onDisks {
		return nil, nil
	}
	location, err := bucket.ParseLocation(text, os.Getenv)
	if err != nil {
		return nil, fmt.Errorf("--blobs: %w", err)
	}
	return &location, nil
}

// changesBucket reports whether the server's files are to be elsewhere than at its last start.
func (s *server) changesBucket() bool {
	before, _, _ := strings.Cut(s.state.get().Blobs, "?")
	if s.bucket == nil {
		return before != ""
	}
	return before != s.bucket.String()
}

// probeBucket tries a bucket that is new to the server, before that joins a cluster. Later starts do not depend on it.
func (s *server) probeBucket(ctx context.Context) error {
	if s.bucket == nil || !s.changesBucket() {
		return nil
	}
	client, err := bucket.NewClient(*s.bucket)
	if err == nil {
		err = client.Probe(ctx)
	}
	if err != nil {
		return fmt.Errorf("--blobs: %w", err)
	}
	return nil
}

func (s *server) openBlobs(context.Context) (err error) {
	s.blobs, err = blobstore.Open(blobstore.Config{
		Disk: disk.Config{Dir: s.path(blobsDir), Volatile: s.dir == nil}, Bucket: s.bucket,
		Key: s.key(), TLS: s.self.TLS, Registry: &s.actors, Logger: s.log.Named("blobs"),
	})
	if err != nil {
		return fmt.Errorf("open the stored files: %w", err)
	}
	s.onClose(s.blobs.Close)
	return nil
}

// serveBlobs puts the store to use, unless that would leave files behind in a bucket.
func (s *server) serveBlobs(ctx context.Context) error {
	if before := s.state.get().Blobs; before != "" && s.changesBucket() {
		err := s.await(ctx, "checking that no files are left behind in "+before, s.blobs.CheckWhole)
		if err != nil {
			return exit.Usage.Errorf("--blobs would leave files behind in %s (%w): start without it, and first copy "+
				"that bucket's objects to the new one, or remove the jobs and services that have files", before, err)
		}
	}
	err := s.state.update(func(now *state) {
		now.Blobs = ""
		if s.bucket != nil {
			now.Blobs = s.bucket.URL()
		}
	})
	if err != nil {
		return err
	}
	s.blobs.Serve()
	s.background.Go(func() { s.blobs.Maintain(s.ctx) })
	return nil
}

// blobEndpoints is what the server's port serves of its store.
type blobEndpoints struct {
	*blobstore.Store
	server   *server
	refusals *guard.RefusalLog
}

// Authenticate takes a daemon's certificate, or else the token of a user. A token for joining is neither.
func (e blobEndpoints) Authenticate(request *http.Request) (guard.Caller, error) {
	if request.TLS == nil || len(request.TLS.PeerCertificates) == 0 {
		caller, err := e.refusals.Authenticate(e.server, request)
		if err == nil && caller.Role != messages.Role_ROLE_ADMIN && caller.Role != messages.Role_ROLE_VIEWER {
			err = caller.Forbid("reach files", messages.Role_ROLE_ADMIN)
		}
		return caller, err
	}
	caller := e.refusals.Anonymous(request)
	who, err := pki.PeerIdentity(request.TLS)
	if err != nil {
		return caller, caller.Refuse(messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED, err.Error())
	}
	check := &plumbing.CheckPeerRequest{Role: who.Role, Key: who.Key(), Node: who.Node}
	_, err = e.server.Call(request.Context(), check)
	if err != nil && !messages.AsFailure(err).Retryable() {
		return caller, caller.Refuse(messages.FailureCode_FAILURE_CODE_FORBIDDEN, err.Error())
	} else if err != nil {
		return caller, err
	}
	caller.Role = who.Role
	return caller, connlimit.FromContext(request.Context()).Admit(connlimit.Transfer)
}

func (e blobEndpoints) JobOutputs(ctx context.Context, job uint64) ([]blob.SlotTree, error) {
	return e.server.jobOutputs(ctx, job)
}

// jobOutputs is a blob.JobOutputs.
func (s *server) jobOutputs(ctx context.Context, job uint64) (trees []blob.SlotTree, _ error) {
	for from := uint64(0); ; {
		request := &messages.ListResultsRequest{Service: job, FromSlot: new(from)}
		page, err := guard.Call[*messages.ListResultsResponse](ctx, s, request)
		if hasCode(err, messages.FailureCode_FAILURE_CODE_NOT_FOUND) {
			return nil, fmt.Errorf("the job whose outputs it needs has been removed: %w", blob.ErrGone)
		} else if err != nil {
			return nil, err
		}
		for _, result := range page.Results {
			from = result.Slot + 1
			if result.State != messages.TaskState_TASK_STATE_SUCCEEDED {
				continue
			}
			slot := blob.SlotTree{Slot: result.Slot}
			if files := result.GetResult().GetFiles(); len(files) > 0 {
				if slot.Tree, err = blob.ParseID(files); err != nil {
					return nil, err
				}
			}
			trees = append(trees, slot)
		}
		if !page.More {
			return trees, nil
		}
	}
}
