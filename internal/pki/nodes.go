package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/troupe/troupe/messages"
)

// NodeTLS returns the settings, for either end, of a connection between two nodes. Each shows the
// certificate that it has as an agent. Member gives this node's, and accept judges the other's ID.
func NodeTLS(member func() (*Member, error), accept func(node uint64) error) *tls.Config {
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
			if err != nil || who.Role != messages.Role_ROLE_AGENT {
				return errors.New("the other end's certificate is no node's")
			}
			return accept(who.Node)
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
