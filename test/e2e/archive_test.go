package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// sizeRecord holds a file's size. The zeros at its end are left out, since etcd's log has 64 MB of them.
const sizeRecord = "TROUPE.size"

// pack writes the regular files beneath some paths of the world to an archive.
func (w *world) pack(archive string, names ...string) {
	var packed bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	w.must(err)
	out := tar.NewWriter(zipped)
	for _, name := range names {
		w.must(fs.WalkDir(os.DirFS(w.dir), name, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			data, err := os.ReadFile(w.path(path))
			w.must(err)
			kept := bytes.TrimRight(data, "\x00")
			w.must(out.WriteHeader(&tar.Header{
				Name: path, Mode: 0o600, Size: int64(len(kept)),
				PAXRecords: map[string]string{sizeRecord: strconv.Itoa(len(data))},
			}))
			_, err = out.Write(kept)
			return err
		}))
	}
	w.must(errors.Join(out.Close(), zipped.Close(), os.MkdirAll(filepath.Dir(archive), 0o755),
		os.WriteFile(archive, packed.Bytes(), 0o644)))
}

func (w *world) unpack(archive string) {
	file, err := os.Open(archive)
	w.must(err)
	defer file.Close()
	zipped, err := gzip.NewReader(file)
	w.must(err)
	for in := tar.NewReader(zipped); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		w.must(err)
		data, err := io.ReadAll(in)
		size, sizeErr := strconv.ParseInt(header.PAXRecords[sizeRecord], 10, 64)
		path := w.path(header.Name)
		w.must(errors.Join(err, sizeErr, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600),
			os.Truncate(path, size)))
	}
}
