// Package pki holds a cluster's certificate authority, the TLS settings that rest on it, and the
// tokens that tell a client where the servers are, how to recognise them and who it is.
//
// No error of this package, and no way of printing a Token other than Encode, shows a secret.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// authorityFile has the key and the certificate, so that a crash cannot leave one without the other.
	authorityFile     = "ca-key.pem"
	authorityLifetime = 100 * 365 * 24 * time.Hour
	// clockSkew is how far behind a client's clock may be.
	clockSkew = 24 * time.Hour
)

// Authority signs the certificates of one cluster. It is safe for concurrent use.
type Authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	now         func() time.Time
}

// LoadOrCreate returns the authority that is kept in dir, making both if need be. One that is damaged
// is never replaced, since every token depends on it.
func LoadOrCreate(dir string) (*Authority, error) {
	path := filepath.Join(dir, authorityFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("cannot create the cluster's certificate authority: %w", err)
		}
		data, err = os.ReadFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's certificate authority: %w", err)
	}
	pair, err := tls.X509KeyPair(data, data)
	if err == nil {
		// Parsed again because a GODEBUG setting can leave pair.Leaf empty.
		certificate, err := x509.ParseCertificate(pair.Certificate[0])
		if key, ok := pair.PrivateKey.(*ecdsa.PrivateKey); ok && err == nil && certificate.CheckSignatureFrom(certificate) == nil {
			return &Authority{certificate: certificate, key: key, now: time.Now}, nil
		}
	}
	return nil, fmt.Errorf("%s is damaged: restore it from a backup, or remove it to make a new certificate authority, which no existing token will trust", path)
}

func create(path string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Troupe CA " + rand.Text()[:8]},
		NotBefore:             now.Add(-clockSkew),
		NotAfter:              now.Add(authorityLifetime),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	return writeOnce(path, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), certificatePEM(certificate)...))
}

// writeOnce makes a file that only its owner can read appear whole and durably, unless it is there.
func writeOnce(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	// Unlike a rename, a link never replaces what another process has just made. Some file systems
	// have no links.
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		if err := os.Rename(file.Name(), path); err != nil {
			return err
		}
	}
	if err := syncDir(dir); err != nil {
		return err
	}
	// The directory may be new too. A parent that cannot be opened is not one that was just made.
	if err := syncDir(filepath.Dir(dir)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// PEM returns the authority's certificate, for clients such as curl.
func (a *Authority) PEM() []byte { return certificatePEM(a.certificate.Raw) }

// Fingerprint returns the SHA-256 hash of the authority's certificate.
func (a *Authority) Fingerprint() []byte { return fingerprint(a.certificate) }

func fingerprint(certificate *x509.Certificate) []byte {
	sum := sha256.Sum256(certificate.Raw)
	return sum[:]
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
