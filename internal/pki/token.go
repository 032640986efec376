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
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// A token is the prefix and then, in URL-safe base 64, fields in protobuf's wire format and their
// CRC-32. A reader skips the fields that it does not know, so only a change of meaning needs a new
// prefix. The checksum tells a token that was copied badly from one that is wrong.
const (
	tokenPrefix   = "troupe1_"
	secretBytes   = 32
	maxTokenBytes = 8 << 10
)

const (
	fieldServer protowire.Number = iota + 1
	fieldCA
	fieldID
	fieldSecret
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

// NewToken returns a token with a new secret. It works once its credential is stored in the cluster.
func (a *Authority) NewToken(id string, servers []string) Token {
	secret := make([]byte, secretBytes)
	_, _ = rand.Read(secret) // It never fails.
	return Token{Servers: slices.Clone(servers), CA: a.Fingerprint(), ID: id, Secret: secret}
}

// Format prints the token without its secret, whatever the verb.
func (t Token) Format(state fmt.State, _ rune) {
	fmt.Fprintf(state, "token %q for %v", t.ID, t.Servers)
}

// MarshalText keeps the secret out of structured logs, as Format does for others.
func (t Token) MarshalText() ([]byte, error) { return fmt.Append(nil, t), nil }

// Encode returns the token, secret and all, as one word that a shell leaves alone.
func (t Token) Encode() string {
	var fields []byte
	add := func(number protowire.Number, value []byte) {
		fields = protowire.AppendBytes(protowire.AppendTag(fields, number, protowire.BytesType), value)
	}
	for _, server := range t.Servers {
		add(fieldServer, []byte(server))
	}
	add(fieldCA, t.CA)
	add(fieldID, []byte(t.ID))
	add(fieldSecret, t.Secret)
	return seal(fields)
}

func seal(fields []byte) string {
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(fields, crc32.ChecksumIEEE(fields)))
}

// ParseToken reads what Encode wrote. Spaces around it do no harm.
func ParseToken(text string) (Token, error) {
	fields, err := unseal(strings.TrimSpace(text))
	if err != nil {
		return Token{}, err
	}
	var token Token
	for len(fields) > 0 {
		number, kind, size := protowire.ConsumeField(fields)
		if size < 0 {
			return Token{}, errDamagedToken
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(fields)
			value, _ := protowire.ConsumeBytes(fields[tagSize:])
			token.set(number, slices.Clip(value))
		}
		fields = fields[size:]
	}
	if len(token.CA) != sha256.Size || len(token.Secret) != secretBytes || token.ID == "" || !utf8.ValidString(token.ID) {
		return Token{}, errDamagedToken
	}
	return token, nil
}

func unseal(text string) ([]byte, error) {
	encoded, current := strings.CutPrefix(text, tokenPrefix)
	switch {
	case text == "":
		return nil, errors.New("the token is empty")
	case !current && anyTokenPrefix.MatchString(text):
		return nil, errors.New("the token is from a newer version of Troupe: upgrade this one")
	case !current:
		return nil, fmt.Errorf("this is not a Troupe token, which begins with %s", tokenPrefix)
	case len(text) > maxTokenBytes:
		return nil, fmt.Errorf("the token is longer than %d bytes: check that nothing was copied with it", maxTokenBytes)
	}
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	end := len(data) - crc32.Size
	if err != nil || end < 0 || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return nil, errDamagedToken
	}
	return data[:end], nil
}

func (t *Token) set(number protowire.Number, value []byte) {
	switch number {
	case fieldServer:
		t.Servers = append(t.Servers, string(value))
	case fieldCA:
		t.CA = value
	case fieldID:
		t.ID = string(value)
	case fieldSecret:
		t.Secret = value
	}
}
