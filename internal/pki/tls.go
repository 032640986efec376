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

	"github.com/troupe/troupe/messages"
)

const (
	// serverName is in every server's certificate. Clients verify it in place of the address that
	// they dialled, which a tunnel or a NAT may have changed.
	serverName = "server.troupe.internal"
	// memberServerName is the name that a member asks for in a handshake, which makes the server ask for its
	// certificate. Asking every caller would make browsers prompt for one.
	memberServerName = "members.troupe.internal"
	// A certificate is replaced from renewalAge on, which leaves two months for that to succeed.
	lifetime   = 90 * 24 * time.Hour
	renewalAge = lifetime / 3
)

// ErrUntrusted is wrapped by the error of a handshake with a server that could not be verified.
var ErrUntrusted = errors.New("the server is not trusted")

// ServerTLS returns the settings of a server that speaks HTTP/2, HTTP/1.1 and any further protocols.
// Its certificate renews itself, and is good for loopback and the hosts, which are names or addresses,
// with or without a port. A caller with the settings of Member.TLS must prove who it is.
func (a *Authority) ServerTLS(hosts []string, protocols ...string) (*tls.Config, error) {
	issuer := &issuer{authority: a, hosts: hosts}
	if _, err := issuer.certificate(nil); err != nil {
		return nil, err
	}
	open := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		NextProtos:     append([]string{"h2", "http/1.1"}, protocols...),
		GetCertificate: issuer.certificate,
	}
	mutual := open.Clone()
	mutual.MinVersion = tls.VersionTLS13
	mutual.SessionTicketsDisabled = true
	mutual.ClientAuth = tls.RequireAndVerifyClientCert
	mutual.ClientCAs = poolOf(a.certificate)
	open.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == memberServerName {
			return mutual, nil
		}
		return nil, nil
	}
	return open, nil
}

// issuer keeps one server's certificate fresh.
type issuer struct {
	authority *Authority
	hosts     []string

	mutex   sync.Mutex
	current *tls.Certificate
	issued  time.Time
}

// serverTemplate describes a certificate that clients take for a server's, at these hosts too.
func serverTemplate(hosts []string) *x509.Certificate {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: serverName},
		DNSNames:    []string{serverName},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Concat([]string{"localhost", "127.0.0.1", "::1"}, hosts) {
		if bare, _, err := net.SplitHostPort(host); err == nil {
			host = bare
		}
		address, err := netip.ParseAddr(host)
		switch ip := net.IP(address.AsSlice()); {
		case err == nil && !address.IsUnspecified() && !slices.ContainsFunc(template.IPAddresses, ip.Equal):
			template.IPAddresses = append(template.IPAddresses, ip)
		case err != nil && host != "" && !slices.Contains(template.DNSNames, host):
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// sign completes a template, and returns the certificate in DER.
func (a *Authority) sign(template *x509.Certificate, key *ecdsa.PublicKey) ([]byte, error) {
	now := a.now()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return x509.CreateCertificate(rand.Reader, template, a.certificate, key, a.key)
}

func (i *issuer) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	// Validity goes by the wall clock, which a suspend or a correction moves and the monotonic one not.
	now := i.authority.now().Round(0)
	if age := now.Sub(i.issued); i.current == nil || age < 0 || age > renewalAge {
		fresh, err := i.issue()
		if err != nil {
			return nil, fmt.Errorf("cannot make a certificate for %q: %w", i.hosts, err)
		}
		i.current, i.issued = fresh, now
	}
	return i.current, nil
}

func (i *issuer) issue() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf, err := i.authority.sign(serverTemplate(i.hosts), &key.PublicKey)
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
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: poolOf(chain[root]), DNSName: serverName}); err != nil {
		return fmt.Errorf("%w: %w", ErrUntrusted, err)
	}
	return nil
}

func poolOf(root *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(root)
	return pool
}

// NodeTLS returns the settings, for either end, of a connection between two nodes. Each shows the
// certificate that it has as an agent. Member gives this node's, and accept judges the other's ID.
func NodeTLS(member func() (*Member, error), accept func(node uint64) error) *tls.Config {
	return PeerTLS(member, func(who Identity) error {
		if who.Role != messages.Role_ROLE_AGENT {
			return errors.New("the other end's certificate is no node's")
		}
		return accept(who.Node)
	})
}

// PeerTLS is NodeTLS for a connection whose other end may also be a server.
func PeerTLS(member func() (*Member, error), accept func(Identity) error) *tls.Config {
	own := func() (*tls.Certificate, error) {
		self, err := member()
		if err != nil {
			return nil, err
		}
		return self.certificate()
	}
	return &tls.Config{
		MinVersion:           tls.VersionTLS13,
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own() },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own() },
		// An agent's certificate names no host, and so fails the usual check. VerifyConnection does it all.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 {
				return errors.New("the other end has no certificate")
			}
			// A session is resumed only after this has passed, and while its certificate has not expired.
			if !state.DidResume {
				if err := verifyNode(state.PeerCertificates[0], own); err != nil {
					return err
				}
			}
			who, err := identify(state.PeerCertificates[0])
			if err != nil {
				return err
			}
			return accept(who)
		},
	}
}

func verifyNode(leaf *x509.Certificate, own func() (*tls.Certificate, error)) error {
	pair, err := own()
	if err != nil {
		return err
	}
	root, err := x509.ParseCertificate(pair.Certificate[1])
	if err != nil {
		return err
	}
	usages := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: poolOf(root), KeyUsages: usages}); err != nil {
		return fmt.Errorf("the other end is not of this cluster: %w", err)
	}
	return nil
}
