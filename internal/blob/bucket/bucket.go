// Package bucket keeps blobs in an S3-compatible bucket, one object for each.
//
//	PREFIX/troupe-CLUSTER/GENERATION/blobs/ID
//	PREFIX/troupe-CLUSTER/GENERATION/marked/ID
//
// A bucket can neither note that an object was used, nor delete one only if it was not. So marking moves the object,
// and whoever misses it in its usual place brings it back. Every server can then use the bucket with no word to the
// others: a blob that was seen in its place is deleted no sooner than a whole wait later.
//
// A cluster that is restored from a backup is a new generation, since the old cluster may still be running. It copies
// what it needs from earlier generations, and deletes only its own objects.
package bucket

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/blob"
)

const (
	blobsFolder  = "/blobs/"
	markedFolder = "/marked/"
)

// Store is a blob.Backend.
type Store struct {
	client *Client
	// cluster is the folder of all generations, and own that of this one.
	cluster, own string
	generation   int64
	// earlier has the folders of earlier generations, once they have been listed.
	earlier atomic.Pointer[[]string]
}

// Store returns the store of one generation of a cluster. The first is zero, and each later one is higher.
func (c *Client) Store(cluster string, generation int64) *Store {
	folder := path.Join(c.location.Prefix, "troupe-"+cluster) + "/"
	return &Store{client: c, cluster: folder, own: folder + strconv.FormatInt(generation, 10), generation: generation}
}

func (s *Store) key(id blob.ID) string       { return s.own + blobsFolder + id.String() }
func (s *Store) markedKey(id blob.ID) string { return s.own + markedFolder + id.String() }

// each calls do for the numbers below a count, several at a time, until one fails.
func each(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := 0; i < count && running.Err() == nil; i++ {
		group.Go(func() error { return do(running, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// Put implements blob.Store.
func (s *Store) Put(ctx context.Context, blobs []blob.Blob) error {
	return each(ctx, len(blobs), func(ctx context.Context, i int) error {
		return s.client.put(ctx, s.key(blobs[i].ID), blobs[i])
	})
}

// Missing implements blob.Store.
func (s *Store) Missing(ctx context.Context, ids []blob.ID) (missing []blob.ID, _ error) {
	gone := make([]bool, len(ids))
	err := each(ctx, len(ids), func(ctx context.Context, i int) error {
		_, err := s.client.modified(ctx, s.key(ids[i]))
		if !errors.Is(err, errAbsent) {
			return err
		}
		buffer, err := s.bringBack(ctx, ids[i])
		if err == nil {
			buffer.Return()
		}
		if gone[i] = errors.Is(err, blob.ErrGone); gone[i] {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, id := range ids {
		if gone[i] {
			missing = append(missing, id)
		}
	}
	return missing, nil
}

// bringBack looks for a blob that is not in its place, and puts it there.
func (s *Store) bringBack(ctx context.Context, id blob.ID) (*blob.Buffer, error) {
	earlier, err := s.earlierGenerations(ctx)
	if err != nil {
		return nil, err
	}
	keys := []string{s.markedKey(id)}
	for _, folder := range earlier {
		keys = append(keys, folder+blobsFolder+id.String(), folder+markedFolder+id.String())
	}
	for _, key := range keys {
		buffer, err := s.client.get(ctx, key, id)
		if errors.Is(err, errAbsent) || errors.Is(err, errDamaged) {
			continue
		} else if err != nil {
			return nil, err
		}
		if err := s.client.put(ctx, s.key(id), blob.Blob{ID: id, Data: buffer.Bytes}); err != nil {
			buffer.Return()
			return nil, err
		}
		return buffer, nil
	}
	return nil, blob.Gone(id)
}

// mend looks for another copy of a blob that has arrived damaged. Failing that, it moves the object out of its place,
// so that Missing asks for the blob again. It deletes nothing, since the damage may have been done on the way.
func (s *Store) mend(ctx context.Context, id blob.ID) (*blob.Buffer, error) {
	buffer, err := s.bringBack(ctx, id)
	if !errors.Is(err, blob.ErrGone) {
		return buffer, err
	}
	if err := s.Mark(ctx, []blob.ID{id}); err != nil {
		return nil, err
	}
	return s.bringBack(ctx, id)
}

// earlierGenerations returns their folders, the latest first.
func (s *Store) earlierGenerations(ctx context.Context) (folders []string, _ error) {
	if s.generation == 0 {
		return nil, nil
	}
	if known := s.earlier.Load(); known != nil {
		return *known, nil
	}
	err := s.client.list(ctx, s.cluster, func(object minio.ObjectInfo) {
		folder := strings.TrimSuffix(object.Key, "/")
		if generation, err := strconv.ParseInt(path.Base(folder), 10, 64); err == nil && generation < s.generation {
			folders = append(folders, folder)
		}
	})
	if err != nil {
		return nil, err
	}
	slices.Reverse(folders)
	s.earlier.Store(&folders)
	return folders, nil
}

// Get implements blob.Store. It asks for the next few blobs while it passes one on, and leaves their data on the way.
func (s *Store) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	ctx, cancel := context.WithCancel(ctx)
	var ahead []chan download
	defer func() {
		cancel()
		for _, opened := range ahead {
			(<-opened).close()
		}
	}()
	window := 2
	for i, id := range ids {
		for len(ahead) < window && i+len(ahead) < len(ids) {
			opened := make(chan download, 1)
			key := s.key(ids[i+len(ahead)])
			go func() { opened <- s.client.open(ctx, key) }()
			ahead = append(ahead, opened)
		}
		next := <-ahead[0]
		ahead = ahead[1:]
		buffer, err := s.client.read(ctx, next, id)
		if errors.Is(err, errDamaged) {
			buffer, err = s.mend(ctx, id)
		} else if errors.Is(err, errAbsent) {
			buffer, err = s.bringBack(ctx, id)
		}
		if err != nil {
			return err
		}
		window = min(max(2*blob.MaxSize/(len(buffer.Bytes)+1), 2), parallel)
		err = use(blob.Blob{ID: id, Data: buffer.Bytes})
		buffer.Return()
		if err != nil {
			return err
		}
	}
	return nil
}

// List implements blob.Backend. A blob in its place may have been used at any time since it was written, which is safe
// to ignore because marking loses nothing.
func (s *Store) List(ctx context.Context, visit func(blob.Entry)) error {
	marked := make(map[blob.ID]time.Time)
	if err := s.listFolder(ctx, markedFolder, func(id blob.ID, at time.Time) { marked[id] = at }); err != nil {
		return err
	}
	err := s.listFolder(ctx, blobsFolder, func(id blob.ID, at time.Time) {
		// A blob that was brought back leaves a copy, until it is marked again.
		delete(marked, id)
		visit(blob.Entry{ID: id, Used: at})
	})
	if err != nil {
		return err
	}
	for id, at := range marked {
		visit(blob.Entry{ID: id, Used: at, Marked: at})
	}
	return nil
}

// listFolder passes over any object whose name is not that of a blob.
func (s *Store) listFolder(ctx context.Context, folder string, visit func(blob.ID, time.Time)) error {
	return s.client.list(ctx, s.own+folder, func(object minio.ObjectInfo) {
		name := strings.TrimPrefix(object.Key, s.own+folder)
		field, _ := hex.DecodeString(name)
		if id, err := blob.ParseID(field); err == nil && id.String() == name {
			visit(id, object.LastModified)
		}
	})
}

// Mark implements blob.Backend.
func (s *Store) Mark(ctx context.Context, ids []blob.ID) error {
	return each(ctx, len(ids), func(ctx context.Context, i int) error {
		err := s.client.copy(ctx, s.key(ids[i]), s.markedKey(ids[i]))
		if errors.Is(err, errAbsent) {
			return nil
		} else if err != nil {
			return err
		}
		return s.client.remove(ctx, s.key(ids[i]))
	})
}

// Delete implements blob.Backend.
func (s *Store) Delete(ctx context.Context, ids []blob.ID, markedBefore time.Time) error {
	return each(ctx, len(ids), func(ctx context.Context, i int) error {
		at, err := s.client.modified(ctx, s.markedKey(ids[i]))
		if errors.Is(err, errAbsent) {
			return nil
		} else if err != nil || !at.Before(markedBefore) {
			return err
		}
		return s.client.remove(ctx, s.markedKey(ids[i]))
	})
}
