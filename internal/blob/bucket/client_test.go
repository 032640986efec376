package bucket

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

const testSecret = "the-secret-of-the-test"

var testBlob = blob.New([]byte("some data"))

// storeAt returns a store in a bucket that a handler serves. It has credentials only if there is a secret.
func storeAt(t *testing.T, secret string, handler http.HandlerFunc) *Store {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	key := ""
	if secret != "" {
		key = "test-key"
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ACCESS_KEY": "", "AWS_SECRET_KEY": "",
		"AWS_SHARED_CREDENTIALS_FILE": filepath.Join(t.TempDir(), "none"),
		"AWS_CONFIG_FILE":             filepath.Join(t.TempDir(), "none"),
	} {
		t.Setenv(name, value)
	}
	client, err := NewClient(Location{Endpoint: server.URL, Bucket: "files", Region: "somewhere"})
	if err != nil {
		t.Fatal(err)
	}
	return client.Store("cluster", 0)
}

func refuse(status int, code string) http.HandlerFunc {
	return func(writer http.ResponseWriter, _ *http.Request) {
		writer.WriteHeader(status)
		fmt.Fprintf(writer, "<Error><Code>%s</Code><Message>said the bucket</Message></Error>", code)
	}
}

func TestAPutThatFailsOnceIsSentWholeAgain(t *testing.T) {
	var whole atomic.Int32
	store := storeAt(t, testSecret, func(writer http.ResponseWriter, request *http.Request) {
		if data, _ := io.ReadAll(request.Body); blob.Sum(data) == testBlob.ID && whole.Add(1) == 1 {
			refuse(http.StatusInternalServerError, "InternalError")(writer, request)
		}
	})
	if err := store.Put(t.Context(), []blob.Blob{testBlob}); err != nil || whole.Load() != 2 {
		t.Errorf("the blob arrived %d times, with the error %v", whole.Load(), err)
	}
}

func TestABucketThatRefusesIsNamedAndLosesNoBlob(t *testing.T) {
	for _, test := range []struct {
		status int
		code   string
		full   bool
	}{
		{http.StatusForbidden, "SignatureDoesNotMatch", false},
		{http.StatusNotFound, "NoSuchBucket", false},
		{http.StatusInsufficientStorage, "StorageFull", true},
	} {
		store := storeAt(t, testSecret, refuse(test.status, test.code))
		ids := []blob.ID{testBlob.ID}
		_, missingErr := store.Missing(t.Context(), ids)
		for call, err := range map[string]error{
			"missing": missingErr,
			"put":     store.Put(t.Context(), []blob.Blob{testBlob}),
			"get":     store.Get(t.Context(), ids, blob.Blob.Check),
		} {
			if err == nil || errors.Is(err, blob.ErrGone) || errors.Is(err, blob.ErrFull) != test.full ||
				!strings.Contains(err.Error(), "/files") || strings.Contains(err.Error(), testSecret) {
				t.Errorf("%s, answered with %s: got %v", call, test.code, err)
			}
		}
	}
}

func TestAnObjectThatIsCutShortIsNeitherUsedNorDeleted(t *testing.T) {
	store := storeAt(t, testSecret, func(writer http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet {
			t.Errorf("the bucket got a %s", request.Method)
		}
		writer.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		writer.Header().Set("Content-Length", fmt.Sprint(len(testBlob.Data)))
		_, _ = writer.Write(testBlob.Data[:2])
	})
	err := store.Get(t.Context(), []blob.ID{testBlob.ID}, func(blob.Blob) error { return nil })
	if err == nil || errors.Is(err, blob.ErrGone) {
		t.Errorf("got %v, want an error that is worth another try", err)
	}
}

func TestAnObjectThatArrivesDamagedOnceIsNotLost(t *testing.T) {
	var mutex sync.Mutex
	var objects map[string][]byte
	spoilt := false
	store := storeAt(t, testSecret, func(writer http.ResponseWriter, request *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		key := strings.TrimPrefix(request.URL.Path, "/files/")
		source := strings.TrimPrefix(request.Header.Get("X-Amz-Copy-Source"), "files/")
		writer.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
		switch {
		case request.Method == http.MethodDelete:
			delete(objects, key)
			writer.WriteHeader(http.StatusNoContent)
		case source != "":
			objects[key] = objects[source]
			fmt.Fprint(writer, "<CopyObjectResult><ETag>copied</ETag></CopyObjectResult>")
		case request.Method == http.MethodPut:
			objects[key], _ = io.ReadAll(request.Body)
		case objects[key] == nil:
			refuse(http.StatusNotFound, "NoSuchKey")(writer, request)
		case !spoilt:
			spoilt = true
			fmt.Fprint(writer, "the page of a proxy")
		default:
			_, _ = writer.Write(objects[key])
		}
	})
	objects = map[string][]byte{store.key(testBlob.ID): testBlob.Data}
	for range 2 {
		if err := store.Get(t.Context(), []blob.ID{testBlob.ID}, blob.Blob.Check); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWithoutCredentialsNoServiceIsAskedForThem(t *testing.T) {
	// A client that looked for a machine's credentials would try this address first.
	service := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the service was asked for credentials")
	}))
	defer service.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service.URL)

	store := storeAt(t, "", refuse(http.StatusForbidden, "AccessDenied"))
	if err := store.client.Probe(t.Context()); err == nil || !strings.Contains(err.Error(), "set AWS_ACCESS_KEY_ID") {
		t.Errorf("got %v, want to be told what to set", err)
	}
}
