// Package seal encrypts the secrets that the registry holds.
//
// It uses AES-256-GCM with a synthetic nonce: an HMAC of the secret's place and value. So sealing
// needs no randomness, and the registry can tell that a value is unchanged without having the key. A
// sealed value opens only under the namespace and name that it was sealed for.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/troupe/troupe/internal/plumbing"
)

// KeyBytes is the length of a key.
const KeyBytes = 32

// format begins every sealed value.
const format = 1

// Key seals and opens secrets. It is safe for concurrent use. A nil Key opens none.
type Key struct {
	cipher cipher.AEAD
	nonces []byte
}

// NewKey takes KeyBytes random bytes.
func NewKey(material []byte) (*Key, error) {
	if len(material) != KeyBytes {
		return nil, fmt.Errorf("the key for secrets has %d bytes, not %d", len(material), KeyBytes)
	}
	derived, err := hkdf.Key(sha256.New, material, nil, "troupe secrets", 2*KeyBytes)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:KeyBytes])
	if err != nil {
		return nil, err
	}
	gcm, err := cipher.NewGCM(block)
	return &Key{cipher: gcm, nonces: derived[KeyBytes:]}, err
}

// placeOf joins a secret's namespace and name. That is unambiguous, since no name has a zero byte in it.
func placeOf(namespace, name string) []byte { return []byte(namespace + "\x00" + name + "\x00") }

// Seal returns a secret for the registry.
func (k *Key) Seal(namespace, name string, value []byte) *plumbing.Secret {
	place := placeOf(namespace, name)
	mac := hmac.New(sha256.New, k.nonces)
	mac.Write(place)
	mac.Write(value)
	nonce := mac.Sum(nil)[:k.cipher.NonceSize()]
	sealed := k.cipher.Seal(append([]byte{format}, nonce...), nonce, value, place)
	return &plumbing.Secret{Namespace: namespace, Name: name, Sealed: sealed}
}

// ErrOtherKey is the result of opening a secret that this key did not seal.
var ErrOtherKey = errors.New("it was encrypted with another key")

// Open returns the value of a secret.
func (k *Key) Open(secret *plumbing.Secret) ([]byte, error) {
	sealed := secret.GetSealed()
	if k == nil || len(sealed) <= k.cipher.NonceSize() || sealed[0] != format {
		return nil, ErrOtherKey
	}
	body := 1 + k.cipher.NonceSize()
	value, err := k.cipher.Open(nil, sealed[1:body], sealed[body:], placeOf(secret.Namespace, secret.Name))
	if err != nil {
		return nil, ErrOtherKey
	}
	return value, nil
}
