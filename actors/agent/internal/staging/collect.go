package staging

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/messages"
)

// Outputs within these bounds are read into memory, and put in one call with those of other tasks.
const smallBytes, smallFiles = 256 << 10, 256

var errRestarted = errors.New("its machine has restarted since, and may have lost some of what it wrote")

// Collect implements [driver.Stager].
func (s *Stager) Collect(
	ctx context.Context, end *messages.TaskStatus, template *messages.TaskTemplate,
) ([]byte, error) {
	if time.Since(time.Unix(0, end.EndedAt)) > host.Uptime() {
		return nil, &driver.StagingFailure{Err: errRestarted, Lost: true}
	}
	var tree blob.ID
	key := layout.KeyOf(end.Task)
	err := s.exclusively(ctx, key, func() (err error) {
		var dropped bool
		s.locked(func() { tree, dropped = s.dropped[key] })
		if !dropped {
			tree, err = s.collect(ctx, key, template)
		}
		return classify(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	return tree[:], nil
}

func (s *Stager) collect(ctx context.Context, key layout.Key, template *messages.TaskTemplate) (blob.ID, error) {
	area := s.areas[template.Driver()]
	dir := area.dir.Task(key)
	root, err := openTaskDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		// It was removed for being empty.
		return blob.ID{}, checkMatches(template, template.Outputs, 0)
	} else if err != nil {
		return blob.ID{}, err
	}
	defer root.Close()

	furnishings := furnishingsOf(template)
	options := filetree.GlobOptions{Skip: func(name string) bool {
		return slices.ContainsFunc(furnishings, func(f furnishing) bool { return f.secret() && f.path == name })
	}}
	if options.Reader, err = area.ownerOf(template); err != nil {
		return blob.ID{}, err
	}
	listing, err := filetree.Glob(root, template.Outputs, options)
	if err == nil {
		err = checkMatches(template, listing.Unmatched, listing.Len())
		if err != nil {
			err = fmt.Errorf("%w%s", err, hintOfDeeperMatch(root, listing.Unmatched, options))
		}
	}
	if err != nil {
		return blob.ID{}, err
	}
	tree, err := s.store(ctx, listing)
	if err == nil && s.config.DropOutputs {
		s.locked(func() { s.dropped[key] = tree })
		s.removeAll(dir)
	}
	return tree, err
}

func openTaskDir(dir string) (*os.Root, error) {
	if err := checkUnmounted(dir); err != nil {
		return nil, err
	}
	// A root would follow a link that the task has put in place of its directory.
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		return nil, errors.New("it has replaced its directory with something else")
	}
	return os.OpenRoot(dir)
}

// checkMatches fails if a name without wildcards is missing, or if nothing at all was found.
func checkMatches(template *messages.TaskTemplate, unmatched []string, found int) error {
	for _, pattern := range unmatched {
		if name, exact := exactName(pattern); exact {
			return fmt.Errorf("it exited with code 0, but left no %q", name)
		}
	}
	if found > 0 {
		return nil
	}
	quoted := make([]string, len(template.Outputs))
	for i, pattern := range template.Outputs {
		quoted[i] = fmt.Sprintf("%q", pattern)
	}
	return fmt.Errorf("it exited with code 0, but wrote no file that matches %s", strings.Join(quoted, " or "))
}

// hintOfDeeperMatch returns the end of a reason, if a pattern would have matched in a subdirectory.
func hintOfDeeperMatch(root *os.Root, patterns []string, options filetree.GlobOptions) string {
	for _, pattern := range patterns {
		deeper := path.Join("**", pattern)
		if listing, err := filetree.Glob(root, []string{deeper}, options); err == nil && listing.Len() > 0 {
			return fmt.Sprintf(": a subdirectory has one, which %q would match", deeper)
		}
	}
	return ""
}

// store returns the tree of a listing, once all of that is durable.
func (s *Stager) store(ctx context.Context, listing *filetree.Listing) (blob.ID, error) {
	var holder blob.Store = &blob.Memory{}
	if listing.Bytes() > smallBytes || listing.Len() > smallFiles {
		if err := s.large.Acquire(ctx, 1); err != nil {
			return blob.ID{}, err
		}
		defer s.large.Release(1)
		holder = markedStore{s.config.Store}
	}
	trees, err := filetree.Store(ctx, holder, []*filetree.Listing{listing}, filetree.StoreOptions{})
	if memory, small := holder.(*blob.Memory); small && err == nil {
		err = s.puts.put(ctx, memory)
	}
	if err != nil {
		return blob.ID{}, err
	}
	return trees[0], nil
}

// markedStore makes the errors of putting blobs storeErrors.
type markedStore struct{ blob.Store }

func (m markedStore) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	missing, err := m.Store.Missing(ctx, ids)
	return missing, mark(err)
}

func (m markedStore) Put(ctx context.Context, blobs []blob.Blob) error {
	return mark(m.Store.Put(ctx, blobs))
}

func mark(err error) error {
	if err == nil {
		return nil
	}
	return storeError{err}
}
