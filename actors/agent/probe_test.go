package agent

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"syscall"
	"testing"
)

func TestAFailingHTTPCheckKeepsTheAnswerUnlessItIsAPage(t *testing.T) {
	for kind, want := range map[string]string{"application/json": `{"db":"down"}`, "text/html; charset=utf-8": ""} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", kind)
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = w.Write([]byte(`{"db":"down"}`))
		}))
		var output outputTail
		err := probeHTTP(t.Context(), server.Listener.Addr().String(), "/healthz", &output)
		server.Close()
		if err == nil || err.Error() != "GET /healthz: status 503" || output.text(nil) != want {
			t.Errorf("%s: got %v, with the output %q", kind, err, output.text(nil))
		}
	}
}

func TestAnAgentWithNoFileDescriptorLeftHasNotRunTheCheck(t *testing.T) {
	for errno, notRun := range map[syscall.Errno]bool{
		syscall.EMFILE: true, syscall.ENFILE: true, syscall.ECONNREFUSED: false,
	} {
		dial := &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("socket", errno)}
		if got := errors.Is(causeOf(dial, "no connection"), errNotRun); got != notRun {
			t.Errorf("%v: counts as not run: %t", errno, got)
		}
	}
}
