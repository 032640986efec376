package blobhttp

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/connlimit"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// fakeServer takes the number of a role for a token.
type fakeServer struct{ blob.Store }

func (fakeServer) Authenticate(request *http.Request) (guard.Caller, error) {
	caller := guard.NewRefusalLog(hclog.NewNullLogger()).Anonymous(request)
	role, err := strconv.Atoi(strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer "))
	caller.Role = messages.Role(role)
	return caller, err
}

func (s fakeServer) Own(string) (blob.Store, error)                { return s.Store, nil }
func (fakeServer) List(context.Context, string) ([]blob.ID, error) { return nil, nil }

func (fakeServer) JobOutputs(_ context.Context, job uint64) (trees []blob.SlotTree, _ error) {
	for slot := range job {
		trees = append(trees, blob.SlotTree{Slot: slot, Tree: blob.ID{byte(slot)}})
	}
	return trees, nil
}

// hooked is a store that calls a function before each put, and before it passes on each blob.
type hooked struct {
	blob.Store
	hook func(*blob.Blob) error
}

func (h hooked) Put(ctx context.Context, blobs []blob.Blob) error {
	if err := h.hook(&blobs[0]); err != nil {
		return err
	}
	return h.Store.Put(ctx, blobs)
}

func (h hooked) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	return h.Store.Get(ctx, ids, func(b blob.Blob) error {
		if err := h.hook(&b); err != nil {
			return err
		}
		return use(b)
	})
}

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Listener = connlimit.NewListener(NewListener(server.Listener), connlimit.DefaultLimits())
	server.Config.ConnContext = connlimit.NewContext
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

func serveStore(t *testing.T, store blob.Store) *httptest.Server {
	return serve(t, NewHandler(fakeServer{store}))
}

func connect(t *testing.T, role messages.Role, servers ...*httptest.Server) *Client {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.Listener.Addr().String())
	}
	client := NewClient(ClientConfig{
		Servers: func() []string { return addresses }, Token: fmt.Sprint(int(role)),
		TLS: func() *tls.Config { return servers[0].Client().Transport.(*http.Transport).TLSClientConfig },
	})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func makeBlobs(count int) (blobs []blob.Blob) {
	for i := range count {
		blobs = append(blobs, blob.New(bytes.Repeat(fmt.Append(nil, i, ","), i%50)))
	}
	return blobs
}

func expectBlobs(t *testing.T, store blob.Store, blobs []blob.Blob) {
	t.Helper()
	var got []blob.ID
	err := store.Get(t.Context(), blob.IDs(blobs), func(b blob.Blob) error {
		got = append(got, blob.Sum(b.Data))
		return nil
	})
	if err != nil || !slices.Equal(got, blob.IDs(blobs)) {
		t.Fatalf("got %d blobs of %d: %v", len(got), len(blobs), err)
	}
}

func TestListsOfAnyLengthTravelInBatches(t *testing.T) {
	client := connect(t, node, serveStore(t, &blob.Memory{}))
	blobs := append(makeBlobs(2*blob.BatchSize+1), blob.New(make([]byte, blob.MaxSize)))
	if missing, err := client.Missing(t.Context(), blob.IDs(blobs)); err != nil || !slices.Equal(missing, blob.IDs(blobs)) {
		t.Fatalf("%d blobs are missing: %v", len(missing), err)
	}
	if err := client.Put(t.Context(), blobs); err != nil {
		t.Fatal(err)
	}
	expectBlobs(t, client, blobs)

	want, _ := fakeServer{}.JobOutputs(t.Context(), blob.BatchSize+1)
	if got, err := client.JobOutputs(t.Context(), blob.BatchSize+1); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %d slots: %v", len(got), err)
	}
}

func TestEachRoleMakesOnlyItsCalls(t *testing.T) {
	running := serveStore(t, &blob.Memory{})
	for role, want := range map[messages.Role]string{
		viewer: "get",
		admin:  "get missing put",
		node:   "get missing outputs put",
		server: "own/get own/list own/missing own/put",
	} {
		var allowed []string
		for name := range methods {
			err := connect(t, role, running).exchange(t.Context(), running.Listener.Addr().String(), name, nil, nil)
			if messages.AsFailure(err).Code != messages.FailureCode_FAILURE_CODE_FORBIDDEN {
				allowed = append(allowed, name)
			}
		}
		slices.Sort(allowed)
		if got := strings.Join(allowed, " "); got != want {
			t.Errorf("%v may call %q, want %q", role, got, want)
		}
	}
}

func TestAServerRefusesDataUnderAnotherNameOrOverTheLimit(t *testing.T) {
	store := &blob.Memory{}
	client := connect(t, node, serveStore(t, store))
	for _, b := range []blob.Blob{{ID: blob.Sum(nil), Data: []byte("other")}, blob.New(make([]byte, blob.MaxSize+1))} {
		err := client.Put(t.Context(), []blob.Blob{b})
		if messages.AsFailure(err).Code != messages.FailureCode_FAILURE_CODE_INVALID || len(store.IDs()) > 0 {
			t.Errorf("got %v, and %d blobs were stored", err, len(store.IDs()))
		}
	}
}

func TestGoneAndFullAndTheCallersOwnErrorComeThrough(t *testing.T) {
	blobs := makeBlobs(2)
	store := &blob.Memory{}
	_ = store.Put(t.Context(), blobs[:1])
	full := hooked{store, func(*blob.Blob) error { return fmt.Errorf("%w: on s1", blob.ErrFull) }}
	client := connect(t, admin, serveStore(t, full), serveStore(t, store))
	if err := client.Put(t.Context(), blobs); !errors.Is(err, blob.ErrFull) || !strings.Contains(err.Error(), "on s1") {
		t.Errorf("got %v, want full", err)
	}
	client = connect(t, admin, serveStore(t, store))
	got := 0
	err := client.Get(t.Context(), blob.IDs(blobs), func(blob.Blob) error { got++; return nil })
	if !errors.Is(err, blob.ErrGone) || got != 1 {
		t.Errorf("got %d blobs and %v, want one and gone", got, err)
	}
	stop := errors.New("stop")
	if err := client.Get(t.Context(), blob.IDs(blobs), func(blob.Blob) error { return stop }); !errors.Is(err, stop) {
		t.Errorf("got %v, want the caller's error", err)
	}
}

func TestAGetGoesOnAtAnotherServerAfterAnyBreak(t *testing.T) {
	blobs := makeBlobs(3000)
	store := &blob.Memory{}
	_ = store.Put(t.Context(), blobs)
	at := func(i int, fault func(*blob.Blob) error) *httptest.Server {
		return serveStore(t, hooked{store, func(b *blob.Blob) error {
			if b.ID == blobs[i].ID {
				return fault(b)
			}
			return nil
		}})
	}
	dead := serveStore(t, store)
	dead.Close()
	expectBlobs(t, connect(t, viewer,
		dead, serve(t, http.NotFoundHandler()),
		at(501, func(*blob.Blob) error { return errors.New("the bucket is down") }),
		at(1501, func(*blob.Blob) error { panic(http.ErrAbortHandler) }),
		at(2501, func(b *blob.Blob) error { b.Data = []byte("damaged"); return nil }),
		serveStore(t, store),
	), blobs)
}

func TestAnEarlierReleaseIsNamedAtOnce(t *testing.T) {
	client := connect(t, admin, serve(t, http.NotFoundHandler()))
	client.config.Patience = time.Hour
	if _, err := client.Missing(t.Context(), []blob.ID{{}}); !errors.Is(err, ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}

func TestManyPutsWaitForMemoryAndHoldUpNoOtherRole(t *testing.T) {
	t.Parallel()
	const size = blob.MaxSize / 2
	var inside, most atomic.Int64
	release := make(chan struct{})
	running := serveStore(t, hooked{&blob.Memory{}, func(b *blob.Blob) error {
		if len(b.Data) == size {
			now := inside.Add(1)
			for seen := most.Load(); now > seen && !most.CompareAndSwap(seen, now); {
				seen = most.Load()
			}
			<-release
			inside.Add(-1)
		}
		return nil
	}})
	client := connect(t, admin, running)
	large := []blob.Blob{blob.New(make([]byte, size))}
	var puts sync.WaitGroup
	for range 20 {
		puts.Go(func() {
			if err := client.Put(t.Context(), large); err != nil {
				t.Error(err)
			}
		})
	}
	fit := budgets[admin] / size
	for inside.Load() < fit {
		time.Sleep(time.Millisecond)
	}
	if err := connect(t, node, running).Put(t.Context(), makeBlobs(2)); err != nil {
		t.Error(err)
	}
	// By then the server has begun to answer the puts that it has yet to read.
	time.Sleep(aliveInterval * 3 / 2)
	close(release)
	puts.Wait()
	if most.Load() != fit {
		t.Errorf("%d puts were in memory at once, want %d", most.Load(), fit)
	}
}
