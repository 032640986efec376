package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/pki/tokenpb"
)

// A token is the prefix and then, in URL-safe base 64, a tokenpb.Token and its CRC-32. A reader skips the fields that
// it does not know, so only a change of meaning needs a new prefix. The checksum tells a token that was copied badly
// from one that is wrong.
const (
	tokenPrefix   = "troupe1_"
	secretBytes   = 32
	maxTokenBytes = 8 << 10
)

var (
	anyTokenPrefix  = regexp.MustCompile(`^troupe[0-9]+_`)
	errDamagedToken = errors.New("the token is damaged or cut short: copy it again, whole")
)

// Token is all that a client needs to use a cluster.
type Token struct {
	// Servers are addresses, as host:port.
	Servers []string
	// CA is the fingerprint of the cluster's authority.
	CA []byte
	// ID and Secret are the credential.
	ID     string
	Secret []byte
}

// NewTokenID returns a random ID for a credential.
func NewTokenID() string {
	const length = 12
	return strings.ToLower(rand.Text()[:length])
}

// NewToken returns a token with a new secret. It works once its credential is stored in the cluster.
func (a *Authority) NewToken(id string, servers []string) Token {
	return Token{Servers: slices.Clone(servers), CA: a.Fingerprint(), ID: id, Secret: randomBytes(secretBytes)}
}

// NewBareToken returns a token that is only a credential. It names no server and trusts no authority.
func NewBareToken() Token {
	return Token{CA: make([]byte, sha256.Size), ID: NewTokenID(), Secret: randomBytes(secretBytes)}
}

func randomBytes(count int) []byte {
	data := make([]byte, count)
	_, _ = rand.Read(data) // It never fails.
	return data
}

// Format prints the token without its secret, whatever the verb.
func (t Token) Format(state fmt.State, _ rune) {
	fmt.Fprintf(state, "token %q for %v", t.ID, t.Servers)
}

// MarshalText keeps the secret out of structured logs, as Format does for others.
func (t Token) MarshalText() ([]byte, error) { return fmt.Append(nil, t), nil }

// Encode returns the token, secret and all, as one word that a shell leaves alone.
func (t Token) Encode() string {
	// This fails only for text that is not UTF-8, which no address or ID is.
	fields, _ := proto.Marshal(&tokenpb.Token{Servers: t.Servers, Ca: t.CA, Id: t.ID, Secret: t.Secret})
	return encodeToken(fields)
}

func encodeToken(fields []byte) string {
	data := binary.BigEndian.AppendUint32(fields, crc32.ChecksumIEEE(fields))
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data)
}

// ParseToken reads what Encode wrote. Spaces around it do no harm.
func ParseToken(text string) (Token, error) {
	fields, err := decodeToken(strings.TrimSpace(text))
	if err != nil {
		return Token{}, err
	}
	var token tokenpb.Token
	err = proto.Unmarshal(fields, &token)
	if err != nil || len(token.Ca) != sha256.Size || len(token.Secret) != secretBytes || token.Id == "" {
		return Token{}, errDamagedToken
	}
	return Token{Servers: token.Servers, CA: token.Ca, ID: token.Id, Secret: token.Secret}, nil
}

func decodeToken(text string) ([]byte, error) {
	encoded, current := strings.CutPrefix(text, tokenPrefix)
	switch {
	case text == "":
		return nil, errors.New("the token is empty")
	case !current && anyTokenPrefix.MatchString(text):
		return nil, errors.New("the token is from a newer version of Troupe: upgrade this one")
	case !current:
		return nil, fmt.Errorf("this is not a Troupe token, which begins with %s", tokenPrefix)
	case len(text) > maxTokenBytes:
		return nil, fmt.Errorf("the token is longer than %d bytes: "+
			"check that nothing was copied with it", maxTokenBytes)
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil, errDamagedToken
	}
	return data[:end], nil
}
