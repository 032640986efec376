package tlslink

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
	"testing/iotest"
)

// FuzzFrames sends frames, and then any bytes at all, a byte at a time.
func FuzzFrames(f *testing.F) {
	f.Add([]byte("one,,two"), []byte{})
	f.Add([]byte("one"), []byte{0, 0, 0, 9, 'c', 'u', 't'})
	f.Add([]byte(""), []byte{0xff, 0xff, 0xff, 0xff})
	f.Add([]byte(""), []byte{0, 0, 0, 0, 0, 0, 0, 1, 'x', 0})
	f.Fuzz(func(t *testing.T, list, tail []byte) {
		var stream []byte
		var sent, got [][]byte
		for frame := range bytes.SplitSeq(list, []byte(",")) {
			stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(frame))), frame...)
			if len(frame) > 0 {
				sent = append(sent, frame)
			}
		}
		err := readFrames(iotest.OneByteReader(bytes.NewReader(append(stream, tail...))), maxFrameBytes, func(frame []byte) {
			got = append(got, frame)
		})
		if err == nil || len(got) < len(sent) || !slices.EqualFunc(got[:len(sent)], sent, bytes.Equal) {
			t.Fatalf("sent %q, and got %q and %v", sent, got, err)
		}
		for _, frame := range got[len(sent):] {
			var whole bool
			_, tail, whole = bytes.Cut(tail, append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
			if !whole || len(frame) == 0 {
				t.Fatalf("%q was never sent", frame)
			}
		}
	})
}
