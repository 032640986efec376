package pki

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// serverName is in every server's certificate. Clients verify it in place of the address that
	// they dialled, which a tunnel or a NAT may have changed.
	serverName     = "server.troupe.internal"
	serverLifetime = 90 * 24 * time.Hour
)

// ErrUntrusted is wrapped by the error of a handshake with a server that could not be verified.
var ErrUntrusted = errors.New("the server is not trusted")

// ServerTLS returns the settings of a server that speaks HTTP/2 and HTTP/1.1. Its certificate is good
// for loopback and the hosts, which are names or addresses, with or without a port. It is replaced
// halfway through its life.
func (a *Authority) ServerTLS(hosts []string) (*tls.Config, error) {
	issuer := &issuer{authority: a, names: []string{serverName}}
	for _, host := range slices.Concat([]string{"localhost", "127.0.0.1", "::1"}, hosts) {
		issuer.add(host)
	}
	if _, err := issuer.certificate(nil); err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: issuer.certificate,
	}, nil
}

// issuer keeps one server's certificate fresh.
type issuer struct {
	authority *Authority
	names     []string
	addresses []net.IP

	mutex   sync.Mutex
	current *tls.Certificate
	issued  time.Time
}

func (i *issuer) add(host string) {
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	address, err := netip.ParseAddr(host)
	switch ip := net.IP(address.AsSlice()); {
	case err == nil && !address.IsUnspecified() && !slices.ContainsFunc(i.addresses, ip.Equal):
		i.addresses = append(i.addresses, ip)
	case err != nil && host != "" && !slices.Contains(i.names, host):
		i.names = append(i.names, host)
	}
}

func (i *issuer) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	// Validity goes by the wall clock, which a suspend or a correction moves and the monotonic one not.
	now := i.authority.now().Round(0)
	if age := now.Sub(i.issued); i.current == nil || age < 0 || age > serverLifetime/2 {
		fresh, err := i.issue(now)
		if err != nil {
			return nil, fmt.Errorf("cannot make a certificate for %q: %w", i.names, err)
		}
		i.current, i.issued = fresh, now
	}
	return i.current, nil
}

func (i *issuer) issue(now time.Time) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: serverName},
		DNSNames:    i.names,
		IPAddresses: i.addresses,
		NotBefore:   now.Add(-clockSkew),
		NotAfter:    now.Add(serverLifetime),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, i.authority.certificate, key.Public(), i.authority.key)
	if err != nil {
		return nil, err
	}
	// A client that knows only the fingerprint needs the authority's certificate from the server.
	return &tls.Certificate{Certificate: [][]byte{leaf, i.authority.certificate.Raw}, PrivateKey: key}, nil
}

// ClientTLS returns the settings of a client that trusts only servers of the authority with this
// fingerprint, at whatever address.
func ClientTLS(ca []byte) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		ServerName: serverName,
		// The usual check needs the root beforehand. VerifyConnection does it all in its place.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return verifyServer(state.PeerCertificates, ca)
		},
	}
}

func verifyServer(chain []*x509.Certificate, ca []byte) error {
	root := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return bytes.Equal(fingerprint(c), ca) })
	if root < 0 {
		return fmt.Errorf("%w: its certificate authority is not the one that the token names", ErrUntrusted)
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[root])
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: serverName}); err != nil {
		return fmt.Errorf("%w: %w", ErrUntrusted, err)
	}
	return nil
}
