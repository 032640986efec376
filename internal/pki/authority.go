// Package pki holds a cluster's certificate authority, the certificates of its servers and agents,
// the TLS settings that rest on them, and the tokens that tell a client where the servers are, how to
// recognise them and who it is.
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

	"github.com/troupe/troupe/internal/atomicfile"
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
	keyPair     []byte
	now         func() time.Time
}

// LoadOrCreateAuthority returns the authority that is kept in dir, making both if need be. One that is damaged is
// never replaced, since every token depends on it.
func LoadOrCreateAuthority(dir string) (*Authority, error) {
	path := filepath.Join(dir, authorityFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createAuthority(path); err != nil {
			return nil, fmt.Errorf("cannot create the cluster's certificate authority: %w", err)
		}
	}
	return loadAuthority(path, "restore it from a backup, "+
		"or remove it to make a new certificate authority, which no existing token will trust")
}

// LoadAuthority is LoadOrCreateAuthority for a cluster whose members would be locked out by a new authority.
func LoadAuthority(dir string) (*Authority, error) {
	const remedy = "copy it from another server, or restore the cluster from a backup"
	return loadAuthority(filepath.Join(dir, authorityFile), remedy)
}

func loadAuthority(path, remedy string) (*Authority, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the cluster's certificate authority: %w", err)
	}
	authority, err := ParseAuthority(data)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %s", path, remedy)
	}
	return authority, nil
}

// ParseAuthority reads what KeyPairPEM returned.
func ParseAuthority(keyPair []byte) (*Authority, error) {
	pair, err := tls.X509KeyPair(keyPair, keyPair)
	if err == nil {
		// Parsed again because a GODEBUG setting can leave pair.Leaf empty.
		certificate, err := x509.ParseCertificate(pair.Certificate[0])
		key, ok := pair.PrivateKey.(*ecdsa.PrivateKey)
		if ok && err == nil && certificate.CheckSignatureFrom(certificate) == nil {
			return &Authority{certificate: certificate, key: key, keyPair: keyPair, now: time.Now}, nil
		}
	}
	return nil, errors.New("the certificate authority is damaged")
}

// KeyPairPEM returns the authority with its key, for another server or a backup.
func (a *Authority) KeyPairPEM() []byte { return a.keyPair }

// Save keeps the authority in dir, in place of any other.
func (a *Authority) Save(dir string) error {
	return write(filepath.Join(dir, authorityFile), a.keyPair, atomicfile.Write)
}

// DeleteAuthority removes the authority that is kept in dir, if there is one.
func DeleteAuthority(dir string) error { return os.RemoveAll(filepath.Join(dir, authorityFile)) }

func createAuthority(path string) error {
	key, private, err := newKey()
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
	return write(path, append(private, certificatePEM(certificate)...), atomicfile.WriteIfAbsent)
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

// write stores a private file with one of atomicfile's functions, and makes its directory if need be.
func write(path string, data []byte, store func(path string, data []byte) error) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := store(path, data); err != nil {
		return err
	}
	// The directory's own name must be durable too. A parent that cannot be opened has not just been written to.
	if err := atomicfile.SyncDir(filepath.Dir(dir)); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// newKey returns a key, and the same in PEM.
func newKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

func parseKey(text []byte) (*ecdsa.PrivateKey, bool) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, false
	}
	parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // A key that cannot be read has no type.
	key, ok := parsed.(*ecdsa.PrivateKey)
	return key, ok
}
