package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"strings"
)

// NewBareToken returns a token that is only a credential. It names no server and trusts no authority.
func NewBareToken() Token {
	const idLength = 12
	token := Token{CA: make([]byte, sha256.Size), ID: strings.ToLower(rand.Text()[:idLength]), Secret: make([]byte, secretBytes)}
	_, _ = rand.Read(token.Secret) // It never fails.
	return token
}
