package supervisor

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

func serverWithBlobs(t *testing.T, store blob.Store) (*Server, *actor.ActorSystem) {
	system := logbridge.NewActorSystem(hclog.NewNullLogger())
	server, err := StartServer(system, ServerConfig{Blobs: store})
	if err == nil {
		t.Cleanup(func() { _ = server.Stop(context.Background()) })
		err = server.Ready(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return server, system
}

// applyOfOneFile stores a file with the content "text", and returns an Apply that has it as an input.
func applyOfOneFile(t *testing.T, store blob.Store) *messages.ApplyRequest {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "data.txt"), []byte("text"), 0o600); err != nil {
		t.Fatal(err)
	}
	listing, err := filetree.List(dir, "data.txt")
	if err != nil {
		t.Fatal(err)
	}
	trees, err := filetree.Store(t.Context(), store, []*filetree.Listing{listing}, filetree.StoreOptions{})
	if err != nil {
		t.Fatal(err)
	}
	template := &messages.TaskTemplate{Shell: "true", Inputs: []*messages.Input{{Path: "data.txt", Tree: trees[0][:]}}}
	return &messages.ApplyRequest{
		Services: []*messages.ServiceDeclaration{{Spec: &messages.ServiceSpec{Name: "web", Template: template}}},
	}
}

func TestAnApplyIsRefusedIfTheStoreLacksAnyOfItsBlobs(t *testing.T) {
	store := &blob.Memory{}
	server, system := serverWithBlobs(t, store)
	request := applyOfOneFile(t, store)
	for _, id := range store.IDs() {
		applyOfOneFile(t, store)
		store.Delete(id)
		_, called := server.Call(t.Context(), request)
		reply, _ := system.Root.RequestFuture(server.Gateway(), request, time.Minute).Result()
		sent, _ := reply.(*messages.Failure)
		for _, failure := range []*messages.Failure{messages.AsFailure(called), sent} {
			text := failure.GetMessage()
			if failure.GetCode() != messages.FailureCode_FAILURE_CODE_NOT_FOUND ||
				!strings.Contains(text, "data.txt") || !strings.Contains(text, id.String()) {
				t.Errorf("got %v, want the input and the blob named", failure)
			}
		}
	}
	if _, err := server.Call(t.Context(), applyOfOneFile(t, store)); err != nil {
		t.Error(err)
	}
}

func TestAnApplyThatWasStoredKeepsItsAnswerWhenABlobIsLost(t *testing.T) {
	store := &blob.Memory{}
	server, _ := serverWithBlobs(t, store)
	request := applyOfOneFile(t, store)
	request.RequestId = "once"
	for range 2 {
		if _, err := server.Call(t.Context(), request); err != nil {
			t.Error(err)
		}
		store.Delete(store.IDs()...)
	}
}

func TestAServerWithoutAStoreRefusesFiles(t *testing.T) {
	server, _ := serverWithBlobs(t, nil)
	_, err := server.Call(t.Context(), applyOfOneFile(t, &blob.Memory{}))
	if err == nil || !strings.Contains(err.Error(), "stores no files") {
		t.Errorf("got %v", err)
	}
}
