package supervisor

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// namesTrees reports whether a request refers to stored files.
func namesTrees(request *messages.ApplyRequest) bool {
	hasTree := func(input *messages.Input) bool { return len(input.GetTree()) > 0 }
	return slices.ContainsFunc(request.GetServices(), func(service *messages.ServiceDeclaration) bool {
		inputs := service.GetSpec().GetTemplate().GetInputs()
		return len(service.GetItemFiles()) > 0 || slices.ContainsFunc(inputs, hasTree)
	})
}

// checkFiles refuses an Apply that refers to files which the store lacks. Asking after them also keeps them from being
// collected before the Apply is stored.
func (s *Server) checkFiles(ctx context.Context, request *messages.ApplyRequest) error {
	refusal := s.findMissingFiles(blob.WithBudget(ctx, semaphore.NewWeighted(2*blob.MaxSize)), request)
	switch {
	case refusal == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case refusal.Retryable() || request.RequestId == "":
		return refusal
	}
	// This returns nil if an earlier try was applied, and the gateway then repeats its answer.
	_, err := s.Call(ctx, &plumbing.RefuseRequest{RequestId: request.RequestId, Retry: request.Retry, Refusal: refusal})
	return err
}

func (s *Server) findMissingFiles(ctx context.Context, request *messages.ApplyRequest) *messages.Failure {
	if s.blobs == nil {
		return messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"this server stores no files: its host must use the package member for that")
	}
	// Services often share their inputs.
	checked := make(map[string]bool)
	for _, service := range request.Services {
		name := service.GetSpec().GetName()
		for _, input := range service.GetSpec().GetTemplate().GetInputs() {
			if tree := input.GetTree(); len(tree) > 0 && !checked[string(tree)] {
				checked[string(tree)] = true
				if err := checkTrees(ctx, s.blobs, tree); err != nil {
					return filesFailure(name, "the input "+units.Quote(input.Path), err)
				}
			}
		}
		if err := checkTrees(ctx, s.blobs, service.GetItemFiles()...); err != nil {
			return filesFailure(name, "the file of an item", err)
		}
	}
	return nil
}

// lackedBlob is the error for a blob that must be put.
type lackedBlob blob.ID

func (id lackedBlob) Error() string { return "blob " + blob.ID(id).String() + " is missing" }

func checkTrees(ctx context.Context, store blob.Store, fields ...[]byte) error {
	var trees []blob.ID
	for _, field := range fields {
		tree, err := blob.ParseID(field)
		if err != nil {
			return fmt.Errorf("%w: %w", filetree.ErrUnfit, err)
		}
		trees = append(trees, tree)
	}
	var ids []blob.ID
	if err := filetree.Blobs(ctx, store, trees, func(id blob.ID) { ids = append(ids, id) }); err != nil {
		return err
	}
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		missing, err := store.Missing(ctx, batch)
		if err != nil {
			return err
		} else if len(missing) > 0 {
			return lackedBlob(missing[0])
		}
	}
	return nil
}

func filesFailure(service, what string, err error) *messages.Failure {
	const notFound = messages.FailureCode_FAILURE_CODE_NOT_FOUND
	_, lacked := errors.AsType[lackedBlob](err)
	switch {
	case lacked:
		return messages.Failf(notFound, "%s: the cluster lacks %s: %v; apply again, which sends it", service, what, err)
	case errors.Is(err, blob.ErrGone):
		return messages.Failf(notFound, "%s: the cluster lacks %s: %v", service, what, err)
	case errors.Is(err, filetree.ErrUnfit):
		return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "%s: %s: %v", service, what, err)
	}
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "%s: cannot check %s: %v", service, what, err)
}
