package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/blob"
)

var (
	errDown   = errors.New("connection refused")
	errFrozen = errors.New("frozen")
)

// server is a store that fails with a fault, if it has one. A full one still reads, and a frozen one never answers.
type server struct {
	blob.Memory
	fault error
}

func (s *server) fail(ctx context.Context) error {
	switch {
	case errors.Is(s.fault, errFrozen):
		<-ctx.Done()
		return ctx.Err()
	case errors.Is(s.fault, blob.ErrFull):
		return nil
	}
	return s.fault
}

func (s *server) Missing(ctx context.Context, ids []blob.ID) ([]blob.ID, error) {
	if err := s.fail(ctx); err != nil {
		return nil, err
	}
	return s.Memory.Missing(ctx, ids)
}

func (s *server) Put(ctx context.Context, blobs []blob.Blob) error {
	if err := errors.Join(s.fail(ctx), s.fault); err != nil {
		return err
	}
	return s.Memory.Put(ctx, blobs)
}

func (s *server) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	if err := s.fail(ctx); err != nil {
		return err
	}
	return s.Memory.Get(ctx, ids, use)
}

func newGroup(faults ...error) (group Group, servers []*server) {
	for i, fault := range faults {
		servers = append(servers, &server{fault: fault})
		group.Voters = append(group.Voters, Member{Name: fmt.Sprint("s", i), Store: servers[i]})
	}
	return group, servers
}

func makeBlobs(count int) (blobs []blob.Blob) {
	for i := range count {
		blobs = append(blobs, blob.New(fmt.Append(nil, i)))
	}
	return blobs
}

func give(t *testing.T, s *server, blobs ...blob.Blob) {
	if err := s.Memory.Put(t.Context(), blobs); err != nil {
		t.Fatal(err)
	}
}

func TestAPutNeedsAMajority(t *testing.T) {
	for _, test := range []struct {
		faults       []error
		stored, full bool
	}{
		{[]error{nil}, true, false},
		{[]error{blob.ErrFull}, false, true},
		{[]error{nil, errDown}, false, false},
		{[]error{nil, nil, errFrozen}, true, false},
		{[]error{blob.ErrFull, nil, nil}, true, false},
		{[]error{nil, errDown, errDown}, false, false},
		// The one that is down may return, so this is worth another try.
		{[]error{nil, blob.ErrFull, errDown}, false, false},
		{[]error{nil, blob.ErrFull, blob.ErrFull}, false, true},
	} {
		group, _ := newGroup(test.faults...)
		err := group.Put(t.Context(), makeBlobs(1))
		if (err == nil) != test.stored || errors.Is(err, blob.ErrFull) != test.full {
			t.Errorf("%v: got %v", test.faults, err)
		}
		for i, fault := range test.faults {
			if err != nil && fault != nil && !strings.Contains(err.Error(), fmt.Sprint("s", i)) {
				t.Errorf("%v: %q does not name server %d", test.faults, err, i)
			}
		}
	}
}

func TestMissingBringsWhatItFindsToAMajority(t *testing.T) {
	blobs := makeBlobs(4)
	group, servers := newGroup(nil, nil, errFrozen)
	give(t, servers[0], blobs[0], blobs[1])
	give(t, servers[1], blobs[0], blobs[2])
	give(t, servers[2], blobs...)
	missing, err := group.Missing(t.Context(), blob.IDs(blobs))
	if err != nil || !slices.Equal(missing, blob.IDs(blobs[3:])) {
		t.Errorf("%v are missing (%v), want the last", missing, err)
	}
	if len(servers[0].IDs()) != 3 || len(servers[1].IDs()) != 3 {
		t.Errorf("the servers have %d and %d blobs, want 3 each", len(servers[0].IDs()), len(servers[1].IDs()))
	}

	servers[1].Delete(blobs[0].ID)
	servers[1].fault = blob.ErrFull
	servers[2].fault = errDown
	if missing, err := group.Missing(t.Context(), blob.IDs(blobs[:1])); err != nil || len(missing) != 1 {
		t.Errorf("a blob that only one server can have is not missing: %v", err)
	}
	servers[1].fault = errDown
	if _, err := group.Missing(t.Context(), blob.IDs(blobs[:1])); err == nil {
		t.Error("one server of three answered for all")
	}
}

func TestGetFindsAnyCopyAndMendsItsOwn(t *testing.T) {
	blobs := makeBlobs(3000)
	for _, fault := range []error{nil, blob.ErrFull, errDown} {
		group, servers := newGroup(fault, errDown, nil, nil)
		for i, b := range blobs {
			give(t, servers[2+i/700%2], b)
			if i%1100 == 0 {
				give(t, servers[0], b)
			}
		}
		want := append(blob.IDs(blobs), blobs[5].ID)
		var got []blob.ID
		err := group.Get(t.Context(), want, func(b blob.Blob) error {
			got = append(got, b.ID)
			return b.Check()
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%v: got %d blobs of %d: %v", fault, len(got), len(want), err)
		}
		if have := len(servers[0].IDs()); fault == nil && have != len(blobs) {
			t.Errorf("the server has only %d blobs afterwards", have)
		}
	}
}

func TestABlobIsGoneOnlyIfEveryServerSaysSo(t *testing.T) {
	ids := blob.IDs(makeBlobs(1))
	for _, faults := range [][]error{{nil}, {nil, nil, nil}, {nil, nil, errDown}, {errDown, nil, nil}} {
		group, _ := newGroup(faults...)
		err := group.Get(t.Context(), ids, nil)
		if errors.Is(err, blob.ErrGone) == slices.Contains(faults, errDown) || !strings.Contains(err.Error(), ids[0].String()) {
			t.Errorf("%v: got %v", faults, err)
		}
	}
}

func TestCatchUpGoesOnPastWhatIsLost(t *testing.T) {
	blobs := makeBlobs(5)
	group, servers := newGroup(nil, nil, nil)
	give(t, servers[1], blobs[0], blobs[4])
	give(t, servers[2], blobs[2], blobs[3])
	notFound, err := group.CatchUp(t.Context(), blob.IDs(blobs))
	if err != nil || !slices.Equal(notFound, blob.IDs(blobs[1:2])) || len(servers[0].IDs()) != 4 {
		t.Errorf("%v were not found (%v), and %d were", notFound, err, len(servers[0].IDs()))
	}
	servers[0].Delete(blobs[0].ID)
	servers[0].fault = blob.ErrFull
	if _, err := group.CatchUp(t.Context(), blob.IDs(blobs)); !errors.Is(err, blob.ErrFull) {
		t.Errorf("got %v from a server that is full", err)
	}
}
