package blobhttp

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
)

// recorder is a connection that keeps what is written to it, or fails.
type recorder struct {
	net.Conn
	data   []byte
	writes int
	err    error
}

func (r *recorder) Write(data []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	r.data = append(r.data, data...)
	r.writes++
	return len(data), nil
}

func TestNothingIsHeldBackOnceAllThatWasExpectedIsWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := rand.NewChaCha8([32]byte{})
	wire := &recorder{}
	g := &gatherer{Conn: wire}
	for range 100 {
		wire.data = nil
		message := make([]byte, 1+random.IntN(3*gatherBytes))
		_, _ = noise.Read(message)
		g.expect(random.Int64N(int64(len(message) + 1)))
		for part := range slices.Chunk(message, 1+random.IntN(2*gatherBytes>>random.IntN(8))) {
			if n, err := g.Write(part); n != len(part) || err != nil {
				t.Fatalf("wrote %d bytes of %d: %v", n, len(part), err)
			}
		}
		if !bytes.Equal(wire.data, message) {
			t.Fatalf("%d bytes have arrived, which are not the %d of the message", len(wire.data), len(message))
		}
	}
}

func TestRecordsAreSentTogether(t *testing.T) {
	const records = 16
	wire := &recorder{}
	g := &gatherer{Conn: wire}
	send := func() (err error) {
		g.expect(2 * gatherBytes)
		for i := 0; i < records && err == nil; i++ {
			_, err = g.Write(make([]byte, 2*gatherBytes/records))
		}
		return err
	}
	if err := send(); err != nil || wire.writes != 2 {
		t.Errorf("%d writes: %v", wire.writes, err)
	}
	wire.err = net.ErrClosed
	if err := send(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a broken connection gave %v", err)
	}
}
