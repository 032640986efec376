package pki

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/seal"
)

// SecretsKeyFile holds the key that encrypts the cluster's secrets. It is apart from the authority,
// which goes into backups.
const SecretsKeyFile = "secrets.key"

// LoadOrCreateSecretsKey returns the key that is kept in dir, making it if there is none.
func LoadOrCreateSecretsKey(dir string) ([]byte, error) {
	path := filepath.Join(dir, SecretsKeyFile)
	if key, err := ReadSecretsKey(path); !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	key := randomBytes(seal.KeyBytes)
	if err := write(path, fmt.Appendf(nil, "%x\n", key), atomicfile.WriteIfAbsent); err != nil {
		return nil, fmt.Errorf("cannot create the key for secrets: %w", err)
	}
	return ReadSecretsKey(path)
}

// ReadSecretsKey reads a key from a file.
func ReadSecretsKey(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key for secrets: %w", err)
	}
	key, err := hex.AppendDecode(nil, bytes.TrimSpace(text))
	if err != nil || len(key) != seal.KeyBytes {
		return nil, fmt.Errorf("%s is damaged, or is no key for secrets: copy pki/%s from a server's data directory",
			path, SecretsKeyFile)
	}
	return key, nil
}

// SaveSecretsKey keeps a key in dir, in place of any other.
func SaveSecretsKey(dir string, key []byte) error {
	return write(filepath.Join(dir, SecretsKeyFile), fmt.Appendf(nil, "%x\n", key), atomicfile.Write)
}
