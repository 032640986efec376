package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/atomicfile"
)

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
