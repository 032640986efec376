package kvstate

import "context"

// KV is an ordered key-value store. No value is empty.
type KV interface {
	// View calls read with the store as of one moment, which reflects every Write that returned before, and returns
	// its error. It may call read again, with a later moment, if that has failed.
	View(ctx context.Context, read func(Snapshot) error) error
	// LongView is like View for a reader that may take minutes, and must not hold up writes. It calls read once.
	LongView(ctx context.Context, read func(Snapshot) error) error
	// Write durably makes all the changes if the value of [RootKey] is root, and says whether it did. A nil root stands
	// for none. No key is changed twice. The KV may keep the values, and reorder the changes.
	Write(ctx context.Context, root []byte, changes []Pair) (bool, error)
	// Quota is the size in bytes at which the store counts as full.
	Quota() int64
}

// Snapshot is a KV at one moment. The values that it returns are read-only, and valid until the view ends.
type Snapshot interface {
	// Get returns the value of each key, or nil for one that is absent.
	Get(keys []string) ([][]byte, error)
	scanner
}

type scanner interface {
	// Scan returns the first pairs from one key up to, but not including, another. They are fewer than the limit only
	// if there are no more.
	Scan(from, to string, limit int) ([]Pair, error)
}

// Pair is a key with its value. As a change, one with a nil value deletes the key.
type Pair struct {
	Key   string
	Value []byte
}

// span is the keys from one up to, but not including, another.
type span struct{ from, to string }

// under returns the keys that begin with a prefix, whose first byte is not 0xff.
func under(prefix string) span {
	end := []byte(prefix)
	for end[len(end)-1] == 0xff {
		end = end[:len(end)-1]
	}
	end[len(end)-1]++
	return span{prefix, string(end)}
}

// after returns what is left of a span beyond one of its keys.
func (s span) after(key string) span { return span{key + "\x00", s.to} }

// eachPage visits all of a span, in pages that are never empty.
func eachPage(source scanner, keys span, size int, visit func([]Pair) error) error {
	for {
		page, err := source.Scan(keys.from, keys.to, size)
		if err != nil || len(page) == 0 {
			return err
		}
		if err := visit(page); err != nil || len(page) < size {
			return err
		}
		keys = keys.after(page[len(page)-1].Key)
	}
}
