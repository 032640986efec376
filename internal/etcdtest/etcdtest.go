// Package etcdtest runs an etcd for tests, such as an operator might: with a TLS listener for clients,
// who must show a certificate, and with etcd's default timing.
package etcdtest

import (
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// TLSFiles are the paths of what a client needs.
type TLSFiles struct{ CAFile, CertFile, KeyFile string }

// Start runs an empty etcd on loopback until the test ends, and returns its https URL. Each option
// may change its settings.
func Start(t testing.TB, options ...func(*embed.Config)) (endpoint string, files TLSFiles) {
	t.Helper()
	files = issue(t)
	anyPort := []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	c := embed.NewConfig()
	c.Dir = t.TempDir()
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	c.ListenPeerUrls = nil
	c.AdvertisePeerUrls = anyPort
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.ListenClientUrls, c.AdvertiseClientUrls = anyPort, anyPort
	c.ClientTLSInfo = transport.TLSInfo{
		CertFile: files.CertFile, KeyFile: files.KeyFile, TrustedCAFile: files.CAFile, ClientCertAuth: true,
	}
	c.EnableGRPCGateway = false
	// This is the least cost. At the default, and under the race detector, checking a password takes seconds.
	c.BcryptCost = 4
	for _, option := range options {
		option(c)
	}

	etcd, err := embed.StartEtcd(c)
	must(t, err)
	t.Cleanup(etcd.Close)
	select {
	case <-etcd.Server.ReadyNotify():
	case <-time.After(time.Minute):
		t.Fatal("the outside etcd did not become ready")
	}
	return "https://" + etcd.Clients[0].Addr().String(), files
}

// issue makes a CA, and one certificate that serves for both etcd and its clients.
func issue(t testing.TB) TLSFiles {
	dir := t.TempDir()
	authority, err := pki.LoadOrCreateAuthority(dir)
	must(t, err)
	member, err := pki.OpenMember(dir, "etcd")
	must(t, err)
	who := member.Identity()
	who.Role = messages.Role_ROLE_SERVER
	must(t, authority.Certify(member, who))
	files := TLSFiles{CAFile: filepath.Join(dir, "ca.pem"), CertFile: member.CertFile, KeyFile: member.KeyFile}
	must(t, os.WriteFile(files.CAFile, authority.PEM(), 0o600))
	return files
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("start an outside etcd: %v", err)
	}
}
