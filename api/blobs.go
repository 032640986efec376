package api

import (
	"crypto/tls"
	"net/http"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/blob/blobhttp"
	"github.com/troupe/troupe/internal/pki"
)

// Blobs returns the cluster's store of files, for Troupe's own commands. Its calls have connections of their own, and
// are tried on each server in turn, for as long as the client's LeaderPatience.
func (c *Client) Blobs() blob.Store { return c.blobs }

func (c *Client) newBlobClient(token string, ca []byte) *blobhttp.Client {
	addresses := make([]string, len(c.servers))
	for i, server := range c.servers {
		addresses[i] = server.address
	}
	return blobhttp.NewClient(blobhttp.ClientConfig{
		Servers:  func() []string { return addresses },
		TLS:      func() *tls.Config { return pki.ClientTLS(ca) },
		Proxy:    http.ProxyFromEnvironment,
		Token:    token,
		Patience: c.leaderPatience,
	})
}
