package pki

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/retry"
)

// renewalCheck is how often a certificate's age is looked at, and a failed renewal repeated. One long
// timer would miss the time that a machine spends suspended.
const renewalCheck = 10 * time.Minute

// Member is the key of a server or an agent, which never changes, and its certificate once it has one. It is safe for
// concurrent use.
type Member struct {
	// KeyFile and CertFile are where they are kept, in PEM.
	KeyFile, CertFile string

	key     *ecdsa.PrivateKey
	keyText []byte
	current atomic.Pointer[memberCertificate]
}

// memberCertificate has only an identity while the member has no certificate.
type memberCertificate struct {
	pair     tls.Certificate
	identity Identity
	ca       []byte
	expiry   time.Time
}

// OpenMember returns the member that is kept in dir under a name, making its key if need be.
func OpenMember(dir, name string) (*Member, error) {
	m := &Member{}
	m.KeyFile, m.CertFile = memberFiles(dir, name)
	if err := m.openKey(); err != nil {
		return nil, err
	}
	chain, err := os.ReadFile(m.CertFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// A certificate that is damaged is as good as none: the key can get another.
	current, err := m.parse(chain)
	if err != nil {
		current = &memberCertificate{identity: Identity{public: &m.key.PublicKey}}
	}
	m.current.Store(current)
	return m, nil
}

// DeleteMember removes a member's files, so that the next OpenMember makes another identity.
func DeleteMember(dir, name string) error {
	key, certificate := memberFiles(dir, name)
	return errors.Join(os.RemoveAll(certificate), os.RemoveAll(key))
}

func memberFiles(dir, name string) (key, certificate string) {
	return filepath.Join(dir, name+"-key.pem"), filepath.Join(dir, name+".pem")
}

func (m *Member) openKey() (err error) {
	m.keyText, err = os.ReadFile(m.KeyFile)
	if errors.Is(err, fs.ErrNotExist) {
		if m.key, m.keyText, err = newKey(); err != nil {
			return err
		}
		return write(m.KeyFile, m.keyText, atomicfile.Write)
	} else if err != nil {
		return err
	}
	var ok bool
	m.key, ok = parseKey(m.keyText)
	if !ok {
		return fmt.Errorf("%s is damaged: "+
			"remove this machine from the cluster, and join again with an empty data directory", m.KeyFile)
	}
	return nil
}

func (m *Member) parse(chain []byte) (*memberCertificate, error) {
	pair, err := tls.X509KeyPair(chain, m.keyText)
	if err != nil {
		return nil, err
	}
	if len(pair.Certificate) != 2 {
		return nil, errors.New("it does not come with its authority's")
	}
	leaf, errLeaf := x509.ParseCertificate(pair.Certificate[0])
	root, errRoot := x509.ParseCertificate(pair.Certificate[1])
	if err := errors.Join(errLeaf, errRoot); err != nil {
		return nil, err
	}
	pair.Leaf = leaf
	identity, err := identify(leaf)
	return &memberCertificate{pair: pair, identity: identity, ca: fingerprint(root), expiry: leaf.NotAfter}, err
}

// Identity has no role until the member has a certificate.
func (m *Member) Identity() Identity { return m.current.Load().identity }

// CA returns the fingerprint of the certificate's authority, or nil if there is no certificate.
func (m *Member) CA() []byte { return m.current.Load().ca }

// Expiry returns when the certificate expires, which is long ago if there is none.
func (m *Member) Expiry() time.Time { return m.current.Load().expiry }

// CertificateRequest returns what ParseCertificateRequest reads.
func (m *Member) CertificateRequest() ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, m.key)
}

// Install keeps what Authority.Issue returned, and uses it from the next handshake on.
func (m *Member) Install(chain []byte) error {
	current, err := m.parse(chain)
	if err != nil {
		return fmt.Errorf("the new certificate is unusable: %w", err)
	}
	if err := write(m.CertFile, chain, atomicfile.Write); err != nil {
		return fmt.Errorf("keep the new certificate: %w", err)
	}
	m.current.Store(current)
	return nil
}

// certificate returns a copy of the key pair, with the authority's certificate after the member's.
func (m *Member) certificate() (*tls.Certificate, error) {
	if current := m.current.Load(); current.ca != nil {
		return new(current.pair), nil
	}
	return nil, errors.New("there is no certificate to show")
}

// TLS returns the settings with which a member that has a certificate calls its cluster's servers.
func (m *Member) TLS() *tls.Config {
	config := ClientTLS(m.CA())
	config.ServerName = memberServerName
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := m.certificate()
		if err == nil {
			// A server has the authority's certificate, and would check the signature again for a second copy.
			pair.Certificate = pair.Certificate[:1]
		}
		return pair, err
	}
	return config
}

// AutoRenew installs a certificate from renew whenever one is due, until ctx ends.
func (m *Member) AutoRenew(ctx context.Context, renew func(context.Context) ([]byte, error), failed func(error)) {
	for ctx.Err() == nil {
		if time.Until(m.Expiry()) <= lifetime-renewalAge {
			chain, err := renew(ctx)
			if err == nil {
				err = m.Install(chain)
			}
			if err != nil && ctx.Err() == nil {
				failed(err)
			}
		}
		retry.Sleep(ctx, renewalCheck)
	}
}
