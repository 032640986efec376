package agent

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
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

func TestACheckIsReportedByItsLastLinesAsPlainTextWithoutSecrets(t *testing.T) {
	secrets := map[string][]byte{
		"pin": []byte("4711\n"),
		"url": []byte("db://app:correct-horse@db/app"),
		"key": []byte("-----BEGIN-----\nAAAABBBBCCCCDDDD\nEEEEFFFFGGGGHHHH\n"),
	}
	for printed, want := range map[string]string{
		"":                                   "",
		"one\ntwo\n\nthree\r\nfour\n":        "two | three | four",
		"\x1b[31mred\x1b[0m\tand\a\u202ebad": "red and bad",
		"not \xff text":                      "not ? text",
		"pin 4711 is wrong":                  "pin [secret] is wrong",
		"password correct-horse refused":     "password [secret] refused",
		"bad line EEEEFFFFGGGGHHHH.":         "bad line [secret].",
		"47\x1b[1m11":                        "[secret]",
		strings.Repeat("é", 1<<20) + "end":   "..." + strings.Repeat("é", 198) + "end",
		// The cut falls within the secret.
		"correct-horse" + strings.Repeat(" ", tailBytes-8) + "end": "end",
	} {
		var tail outputTail
		half := len(printed) / 2
		fmt.Fprint(&tail, printed[:half])
		fmt.Fprint(&tail, printed[half:])
		if got := tail.text(secrets); got != want {
			t.Errorf("%.60q: got %q, want %q", printed, got, want)
		}
		if len(tail.data) > tailBytes {
			t.Errorf("%.60q: %d bytes are kept", printed, len(tail.data))
		}
	}
}
