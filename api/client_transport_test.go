package api

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestARefusalThatIsCutShortIsAskedForAgain(t *testing.T) {
	c := newCluster(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	dying := &http.Server{ErrorLog: log.New(io.Discard, "", 0)}
	dying.Handler = http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		writer.Header().Set("Content-Type", "application/json")
		writer.WriteHeader(http.StatusNotFound)
		writer.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	go func() { _ = dying.Serve(tls.NewListener(listener, must(c.authority.ServerTLS(nil)))) }()
	defer dying.Close()
	c.token.Servers = []string{listener.Addr().String()}
	c.serve(oneNode)

	listed, err := c.client(ClientConfig{}).ListNodes(t.Context(), &messages.ListNodesRequest{})
	if err != nil || len(listed.Nodes) != 1 {
		t.Fatalf("it gave %v, %v", listed, err)
	}
}
