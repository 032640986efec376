package kvstate

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// RootKey is the key that every transaction is conditional on.
const RootKey = "root"

const (
	format = 1

	// These begin the other keys.
	services, fences, entries, largeRecords, wakes = "s/", "f/", "r/", "b/", "w/"

	hashBytes = 12
	// shardEnd is where the ID of the shard ends in a key.
	shardEnd = len(entries) + 2*hashBytes
	// maxInline is the largest record that is kept in its entry.
	maxInline = 2 << 10
)

var (
	wakeValue  = []byte{1}
	errDamaged = errors.New("the stored state of actors is damaged: restore a backup")
)

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return string(sum[:hashBytes])
}

func serviceID(namespace, service string) string {
	return hash(append(binary.AppendUvarint(nil, uint64(len(namespace))), namespace+service...))
}

// shardID begins with the ID of the shard's service.
func shardID(key *plumbing.ShardKey) string {
	return serviceID(key.Namespace, key.Service) + hash([]byte(key.Shard))
}

func shardOf(key string) string         { return key[len(entries):shardEnd] }
func identityOf(entryKey string) string { return entryKey[shardEnd:] }
func largeKey(entryKey string) string   { return largeRecords + entryKey[len(entries):] }

func wakeKey(shard string, at int64, identity string) string {
	return wakes + shard + string(binary.BigEndian.AppendUint64(nil, uint64(at))) + identity
}

func decodeWake(key string) (*plumbing.Wake, error) {
	const identityStart = shardEnd + 8
	if len(key) < identityStart {
		return nil, errDamaged
	}
	at := binary.BigEndian.Uint64([]byte(key[shardEnd:identityStart]))
	return &plumbing.Wake{At: int64(at), Identity: key[identityStart:]}, nil
}

// header is an entry without its record. It is zero for an actor that has none.
type header struct {
	wakeAt int64
	size   int
}

func (h header) large() bool { return h.size > maxInline }

func encodeEntry(h header, record []byte) []byte {
	if h.large() {
		record = nil
	}
	value := make([]byte, 0, binary.MaxVarintLen64+binary.MaxVarintLen32+len(record))
	value = binary.AppendUvarint(value, uint64(h.wakeAt))
	value = binary.AppendUvarint(value, uint64(h.size))
	return append(value, record...)
}

// decodeEntry returns no record if that is large. The value may be nil.
func decodeEntry(value []byte) (h header, record []byte, err error) {
	if value == nil {
		return header{}, nil, nil
	}
	wakeAt, first := binary.Uvarint(value)
	if first <= 0 {
		return header{}, nil, errDamaged
	}
	size, second := binary.Uvarint(value[first:])
	if second <= 0 || size > actorstate.MaxRecordBytes {
		return header{}, nil, errDamaged
	}
	h = header{wakeAt: int64(wakeAt), size: int(size)}
	record = value[first+second:]
	if !h.large() && len(record) != h.size {
		return header{}, nil, errDamaged
	}
	return h, record, nil
}

// decode leaves the message empty if the value is nil.
func decode(value []byte, message proto.Message) error {
	if err := proto.Unmarshal(value, message); err != nil {
		return fmt.Errorf("%w (%w)", errDamaged, err)
	}
	return nil
}

func decodeRoot(value []byte) (*plumbing.StateRoot, error) {
	root := &plumbing.StateRoot{}
	if err := decode(value, root); err != nil {
		return nil, err
	}
	if root.Format > format {
		return nil, fmt.Errorf("the state of actors was written by a newer Troupe (format %d, and this one reads "+
			"format %d); upgrade Troupe", root.Format, format)
	}
	return root, nil
}

// getWithRoot reads some keys and the root. It fails on a store that is of a newer format or half imported.
func getWithRoot(snapshot Snapshot, keys []string) ([][]byte, error) {
	values, err := snapshot.Get(append(keys[:len(keys):len(keys)], RootKey))
	if err != nil {
		return nil, err
	}
	root, err := decodeRoot(values[len(keys)])
	if err != nil {
		return nil, err
	}
	if root.Importing {
		return nil, actorstate.ErrImporting
	}
	return values[:len(keys)], nil
}
