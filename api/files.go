package api

import (
	"context"
	"os"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/inputs"
	"github.com/troupe/troupe/messages"
)

// SendFiles sends the files that a request names, and completes the request for Apply. Those are the inputs that have
// a Path, and the items of a template with SendItems. A relative path starts at the template's SourceDir, or else at
// the working directory. What the cluster has already is not sent.
func (c *Client) SendFiles(ctx context.Context, request *messages.ApplyRequest) error {
	files, err := inputs.List(request)
	if err != nil {
		return err
	}
	return files.Send(ctx, c.Blobs(), nil)
}

// FetchFiles writes the outputs of a task into a directory, which it makes if need be. It replaces no file. After an
// error, what it wrote is incomplete.
func (c *Client) FetchFiles(ctx context.Context, result *messages.TaskResult, dir string) error {
	if err := os.MkdirAll(dir, 0o777); err != nil || len(result.GetFiles()) == 0 {
		return err
	}
	tree, err := blob.ParseID(result.Files)
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return filetree.Unpack(ctx, c.Blobs(), root, []filetree.Target{{Tree: tree}}, filetree.UnpackOptions{})
}
