package api

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/messages/messagesconnect"
)

const listNodes = messagesconnect.TroupeServiceListNodesProcedure

func jsonRequest(url, token string, body io.Reader) *http.Request {
	request := must(http.NewRequest(http.MethodPost, url, body))
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return request
}

func TestEveryProtocolOnOnePort(t *testing.T) {
	c := newCluster(t)
	address := c.serve(oneNode).Addr
	want := must(oneNode(t.Context(), nil)).(*messages.ListNodesResponse)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.authority.PEM())

	t.Run("Go client", func(t *testing.T) {
		equal(t, must(c.client(ClientConfig{}).ListNodes(t.Context(), &messages.ListNodesRequest{})), want)
	})
	t.Run("gRPC", func(t *testing.T) {
		conn := must(grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(),
			grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, ""))))
		defer conn.Close()
		got := &messages.ListNodesResponse{}
		equal(t, status.Code(conn.Invoke(t.Context(), listNodes, &messages.ListNodesRequest{}, got)),
			codes.Unauthenticated)
		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+c.token.Encode())
		equal(t, conn.Invoke(ctx, listNodes, &messages.ListNodesRequest{}, got), nil)
		equal(t, got, want)
	})
	t.Run("gRPC-Web", func(t *testing.T) {
		web := messagesconnect.NewTroupeServiceClient(c.client(ClientConfig{}).servers[0], "https://"+address,
			connect.WithGRPCWeb())
		equal(t, must(web.ListNodes(t.Context(), &messages.ListNodesRequest{})), want)
	})
	t.Run("JSON over HTTP/1.1", func(t *testing.T) {
		plain := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
		defer plain.CloseIdleConnections()
		for _, contentType := range []string{"application/json", "application/json; charset=UTF-8"} {
			for body, want := range map[string]string{
				`{"stale": true}`: `"cpu_millis"`, "": `"n1"`, `{"stael": true}`: `unknown field \"stael\"`,
			} {
				request := jsonRequest("https://"+address+listNodes, c.token.Encode(), strings.NewReader(body))
				request.Header.Set("Content-Type", contentType)
				response, err := plain.Do(request)
				if err != nil {
					t.Fatal(err)
				}
				if got := string(must(io.ReadAll(response.Body))); !strings.Contains(got, want) {
					t.Errorf("%s as %s: got %s, want %s", body, contentType, got, want)
				}
				_ = response.Body.Close()
			}
		}
	})
}

type forbiddenBody struct{ t *testing.T }

func (b forbiddenBody) Read([]byte) (int, error) {
	b.t.Error("the body of an unauthenticated request was read")
	return 0, io.EOF
}

func TestUnauthenticatedRequestsAreRefusedUnreadAndLoggedAtALimitedRate(t *testing.T) {
	c := newCluster(t)
	handler := c.handler(func(_ context.Context, request proto.Message) (proto.Message, error) {
		t.Errorf("%T reached the gateway", request)
		return nil, context.Canceled
	})
	wrong := c.authority.NewToken("admin", nil).Encode()
	const rounds = 50
	for range rounds {
		for _, token := range []string{
			"", wrong, wrong[:len(wrong)-9], c.authority.NewToken("other\nline", nil).Encode(),
		} {
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, jsonRequest(listNodes, token, forbiddenBody{t}))
			equal(t, recorder.Code, http.StatusUnauthorized)
		}
	}
	logged := c.logged()
	if lines := strings.Count(logged, "\n"); lines < 4 || lines > rounds || strings.Contains(logged, wrong[70:100]) {
		t.Errorf("the log has:\n%s", logged)
	}
}

func TestCredentialThatCannotBeCheckedIsNotRefused(t *testing.T) {
	handler := NewHandler(gatewayFunc(func(context.Context, proto.Message) (proto.Message, error) {
		return nil, messages.Failf(unavailable, "recovering")
	}), nil)
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, jsonRequest(listNodes, newCluster(t).token.Encode(), forbiddenBody{t}))
	equal(t, recorder.Code, http.StatusServiceUnavailable)
}

func TestRequestsAreBoundedAfterDecompressionToo(t *testing.T) {
	const limit = 64 << 10
	c := newCluster(t)
	handler := newHandler(c.authenticating(oneNode), nil, limit)
	for size, want := range map[int]string{
		limit: `"n1"`, limit + 1: "invalid_argument", 20 * limit: "invalid_argument",
	} {
		plain := []byte("{" + strings.Repeat(" ", size-2) + "}")
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		must(writer.Write(plain))
		equal(t, writer.Close(), nil)
		for encoding, body := range map[string][]byte{"identity": plain, "gzip": compressed.Bytes()} {
			request := jsonRequest(listNodes, c.token.Encode(), bytes.NewReader(body))
			request.Header.Set("Content-Encoding", encoding)
			recorder := httptest.NewRecorder()
			handler.ServeHTTP(recorder, request)
			if !strings.Contains(recorder.Body.String(), want) {
				t.Errorf("%d bytes as %s: got %s", size, encoding, recorder.Body)
			}
		}
	}
}

func TestEveryFailureHasACode(t *testing.T) {
	for number, name := range messages.FailureCode_name {
		if _, mapped := connectCodes[messages.FailureCode(number)]; !mapped && number != 0 {
			t.Errorf("%s has none", name)
		}
	}
}
