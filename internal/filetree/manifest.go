package filetree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/messages"
)

const (
	// partSize is the size at which a manifest is cut. To change it would change the names of large trees.
	partSize = 256 << 10
	// The numbers of the fields of a Manifest.
	entriesField, partsField = 1, 2
)

// writeManifest passes the blobs of a listing's manifest to put, and returns the ID of the tree.
func writeManifest(listing *Listing, put func(blob.Blob) error) (blob.ID, error) {
	var index, part []byte
	cut := func() error {
		done := blob.New(part)
		part = nil
		index = appendField(index, partsField, done.ID[:])
		return put(done)
	}
	for _, file := range listing.files {
		if len(part) >= partSize {
			if err := cut(); err != nil {
				return blob.ID{}, err
			}
		}
		encoded, err := proto.Marshal(encodeEntry(&file.Entry))
		if err != nil {
			return blob.ID{}, err
		}
		part = appendField(part, entriesField, encoded)
	}
	if index != nil {
		if err := cut(); err != nil {
			return blob.ID{}, err
		}
		part = index
	}
	top := blob.New(part)
	return top.ID, put(top)
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func encodeEntry(entry *Entry) *messages.ManifestEntry {
	encoded := &messages.ManifestEntry{
		Path: []byte(entry.Path), Mode: uint32(entry.Mode.Perm()), Directory: entry.Mode.IsDir(),
		LinkTarget: []byte(entry.Target), Size: entry.Size,
	}
	for i := range entry.Blobs {
		encoded.Blobs = append(encoded.Blobs, entry.Blobs[i][:])
	}
	return encoded
}

// Read calls use with each entry of each tree in order, and the index of that tree. It checks an entry before it
// passes it on. No call to the store is under way while use runs.
func Read(ctx context.Context, store blob.Store, trees []blob.ID, use func(tree int, entry Entry) error) error {
	return readManifests(ctx, store, trees, func(blob.ID) {}, use)
}

// Blobs calls use with every blob that the trees need, their manifests included. It may repeat some.
func Blobs(ctx context.Context, store blob.Store, trees []blob.ID, use func(blob.ID)) error {
	return readManifests(ctx, store, trees, use, func(_ int, entry Entry) error {
		for _, id := range entry.Blobs {
			use(id)
		}
		return nil
	})
}

func readManifests(
	ctx context.Context, store blob.Store, trees []blob.ID, useBlob func(blob.ID), useEntry func(int, Entry) error,
) error {
	return getEach(ctx, store, trees, func(tree int, top []byte) error {
		useBlob(trees[tree])
		reader := manifestReader{tree: trees[tree], use: func(entry Entry) error { return useEntry(tree, entry) }}
		parts, err := reader.read(top)
		if err != nil {
			return err
		}
		return getEach(ctx, store, parts, func(part int, data []byte) error {
			useBlob(parts[part])
			further, err := reader.read(data)
			if err == nil && (len(further) > 0 || len(data) == 0) {
				return reader.invalid("a part of it is not a list of files")
			}
			return err
		})
	})
}

// getEach gets blobs of unknown sizes a batch at a time, and calls use between the calls to the store.
func getEach(ctx context.Context, store blob.Store, ids []blob.ID, use func(index int, data []byte) error) error {
	enough := errors.New("the batch is full")
	for next := 0; next < len(ids); {
		var batch [][]byte
		size := 0
		err := store.Get(ctx, ids[next:min(len(ids), next+batchBlobs)], func(got blob.Blob) error {
			if size >= batchBytes {
				return enough
			}
			size += len(got.Data)
			batch = append(batch, bytes.Clone(got.Data))
			return nil
		})
		if err != nil && !errors.Is(err, enough) {
			return fmt.Errorf("cannot get the list of files: %w", err)
		}
		for _, data := range batch {
			if err := use(next, data); err != nil {
				return err
			}
			next++
		}
	}
	return nil
}

// manifestReader checks the blobs of one manifest, which it is given in order.
type manifestReader struct {
	tree blob.ID
	use  func(Entry) error

	last           Entry
	entries, bytes int
}

func (r *manifestReader) invalid(format string, args ...any) error {
	return unfit("the list of files %.12s is not valid: %w", r.tree, fmt.Errorf(format, args...))
}

// read passes on the entries of a blob, and returns its parts. It decodes one entry at a time, since a blob of
// millions of empty ones would take a hundred times its size.
func (r *manifestReader) read(data []byte) (parts []blob.ID, err error) {
	r.bytes += len(data)
	for len(data) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 || kind != protowire.BytesType {
			return nil, r.invalid("it is malformed")
		}
		value, size := protowire.ConsumeBytes(data[tagSize:])
		switch {
		case size < 0:
			return nil, r.invalid("it is malformed")
		case number == entriesField:
			err = r.readEntry(value)
		case number == partsField && len(value) == len(blob.ID{}):
			parts = append(parts, blob.ID(value))
		default:
			err = r.invalid("it is malformed, or from a newer Troupe")
		}
		if err != nil {
			return nil, err
		}
		data = data[tagSize+size:]
	}
	return parts, nil
}

func (r *manifestReader) readEntry(data []byte) error {
	entry, err := decodeEntry(data)
	r.entries++
	switch {
	case err != nil:
		return r.invalid("%w", err)
	case r.entries > MaxEntries || r.bytes > maxManifest:
		return r.invalid("it is too long")
	case comparePaths(r.last.Path, entry.Path) >= 0:
		return r.invalid("%q is out of order", entry.Path)
	case beneath(entry.Path, r.last.Path) && !r.last.Mode.IsDir():
		return r.invalid("%q is beneath something that is not a directory", entry.Path)
	}
	r.last = entry
	return r.use(entry)
}

func decodeEntry(data []byte) (Entry, error) {
	var encoded messages.ManifestEntry
	if err := proto.Unmarshal(data, &encoded); err != nil || len(encoded.ProtoReflect().GetUnknown()) > 0 {
		return Entry{}, errors.New("an entry is malformed, or from a newer Troupe")
	}
	entry := Entry{
		Path: string(encoded.Path), Mode: fs.FileMode(encoded.Mode).Perm(),
		Target: string(encoded.LinkTarget), Size: encoded.Size,
	}
	if encoded.Directory {
		entry.Mode |= fs.ModeDir
	} else if entry.Target != "" {
		entry.Mode |= fs.ModeSymlink
	}
	switch {
	case !validPath(entry.Path):
		return Entry{}, fmt.Errorf("%.200q is not a path inside it", entry.Path)
	case entry.Target != "" && (encoded.Directory || !staysInside(entry.Path, entry.Target)):
		return Entry{}, fmt.Errorf("the link %q leads outside it", entry.Path)
	case entry.Size < 0, entry.Size > MaxFileSize, entry.Size > 0 && !entry.Mode.IsRegular(),
		len(encoded.Blobs) != blobCount(entry.Size):
		return Entry{}, fmt.Errorf("%q has the wrong size", entry.Path)
	}
	for _, field := range encoded.Blobs {
		id, err := blob.ParseID(field)
		if err != nil {
			return Entry{}, err
		}
		entry.Blobs = append(entry.Blobs, id)
	}
	return entry, nil
}
