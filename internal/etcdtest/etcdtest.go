// Package etcdtest runs an etcd for tests, such as an operator might: with a TLS listener for clients,
// who must show a certificate, and with etcd's default timing.
package etcdtest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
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
	c.ListenPeerUrls, c.AdvertisePeerUrls = nil, anyPort
	c.InitialCluster = c.InitialClusterFromName(c.Name)
	c.ListenClientUrls, c.AdvertiseClientUrls = anyPort, anyPort
	c.ClientTLSInfo = transport.TLSInfo{
		CertFile: files.CertFile, KeyFile: files.KeyFile, TrustedCAFile: files.CAFile, ClientCertAuth: true,
	}
	c.EnableGRPCGateway = false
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
	dir, expiry := t.TempDir(), time.Now().Add(24*time.Hour)
	write := func(name, kind string, der []byte, err error) string {
		must(t, err)
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	caPublic, caKey, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	public, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "outside CA"}, NotAfter: expiry, IsCA: true, BasicConstraintsValid: true}
	leaf := &x509.Certificate{Subject: pkix.Name{CommonName: "outside"}, NotAfter: expiry, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}

	var files TLSFiles
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, caPublic, caKey)
	files.CAFile = write("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, ca, public, caKey)
	files.CertFile = write("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	files.KeyFile = write("key.pem", "PRIVATE KEY", der, err)
	return files
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("start an outside etcd: %v", err)
	}
}
