package filetree

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"hash/crc32"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/blob"
)

// cacheLife is how long a cache keeps a file that is not asked for, and how long an unused cache is kept.
const cacheLife = 30 * 24 * time.Hour

// Cache remembers the blobs of files from one run to the next, so that a file that has not changed is not read.
// It only saves time: if it cannot be read or written, nothing fails. A nil Cache remembers nothing.
type Cache struct {
	path string
	now  time.Time

	mutex sync.Mutex
	// files is by the path on the disk.
	files map[string]cachedFile
	dirty bool
}

type cachedFile struct {
	Stamp stamp
	// Blobs has the IDs one after the other.
	Blobs []byte
	// Used is in seconds since 1970, and may be a day behind.
	Used int64
}

// OpenCache returns the cache, in the user's cache directory, for the files that are sent from a directory. Each
// directory has its own, so that a small send does not pay for a large one.
func OpenCache(dir string) *Cache {
	home, err := os.UserCacheDir()
	if err != nil {
		return nil
	}
	name := blob.Sum([]byte(dir)).String()[:32]
	cache := &Cache{path: filepath.Join(home, "troupe", "hashes", name), now: time.Now()}
	data, _ := os.ReadFile(cache.path) // no data is an empty cache
	intact := len(data) > crc32.Size && binary.BigEndian.Uint32(data) == crc32.ChecksumIEEE(data[crc32.Size:])
	if !intact || gob.NewDecoder(bytes.NewReader(data[crc32.Size:])).Decode(&cache.files) != nil {
		cache.files = map[string]cachedFile{}
	}
	return cache
}

// Save writes the cache if it has changed, and removes those that have long been unused.
func (c *Cache) Save() {
	if c == nil {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !c.dirty {
		return
	}
	c.dirty = false
	oldest := c.now.Add(-cacheLife)
	for source, known := range c.files {
		if known.Used < oldest.Unix() {
			delete(c.files, source)
		}
	}
	data := bytes.NewBuffer(make([]byte, crc32.Size))
	dir := filepath.Dir(c.path)
	if gob.NewEncoder(data).Encode(c.files) != nil || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	binary.BigEndian.PutUint32(data.Bytes(), crc32.ChecksumIEEE(data.Bytes()[crc32.Size:]))
	_ = atomicfile.Write(c.path, data.Bytes()) // The files are read again next time.
	others, _ := os.ReadDir(dir)               // They are removed another time.
	for _, other := range others {
		if info, err := other.Info(); err == nil && info.ModTime().Before(oldest) {
			_ = os.Remove(filepath.Join(dir, other.Name())) // likewise
		}
	}
}

// lookUp returns the blobs of a file, or nil if they are not known.
func (c *Cache) lookUp(file *file) []blob.ID {
	if c == nil {
		return nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	known := c.files[file.source]
	count := blobCount(file.Size)
	if known.Stamp != file.stamp || len(known.Blobs) != count*blob.IDSize || count == 0 {
		return nil
	}
	if c.now.Sub(time.Unix(known.Used, 0)) > 24*time.Hour {
		known.Used = c.now.Unix()
		c.files[file.source] = known
		c.dirty = true
	}
	ids := make([]blob.ID, count)
	for i := range ids {
		ids[i] = blob.ID(known.Blobs[i*blob.IDSize:])
	}
	return ids
}

func (c *Cache) learn(file *file) {
	if c == nil {
		return
	}
	known := cachedFile{Stamp: file.stamp, Used: c.now.Unix()}
	for _, id := range file.Blobs {
		known.Blobs = append(known.Blobs, id[:]...)
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.files[file.source] = known
	c.dirty = true
}

func (c *Cache) forget(file *file) {
	if c == nil {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	delete(c.files, file.source)
	c.dirty = true
}
