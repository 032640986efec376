package pki

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func chainOf(config *tls.Config) []*x509.Certificate {
	return must(x509.ParseCertificates(bytes.Join(must(config.GetCertificate(nil)).Certificate, nil)))
}

func TestOneAuthorityIsKeptWhoeverCreatesIt(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "pki")
	var creators sync.WaitGroup
	made := make([]*Authority, 4)
	for i := range made {
		creators.Go(func() { made[i] = must(LoadOrCreateAuthority(dir)) })
	}
	creators.Wait()
	for _, authority := range made {
		if !bytes.Equal(authority.PEM(), must(LoadOrCreateAuthority(dir)).PEM()) ||
			bytes.Contains(authority.PEM(), []byte("KEY")) {
			t.Errorf("got %s, want the stored certificate alone", authority.PEM())
		}
	}
	if files := must(os.ReadDir(dir)); len(files) != 1 || must(files[0].Info()).Mode() != 0o600 {
		t.Errorf("got %v, want one file of mode 0600", files)
	}
}

func TestDamagedAuthorityIsNotReplaced(t *testing.T) {
	dir := t.TempDir()
	must(LoadOrCreateAuthority(dir))
	path := filepath.Join(dir, authorityFile)
	for _, size := range []int64{400, 0} {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
		_, err := LoadOrCreateAuthority(dir)
		if !strings.Contains(fmt.Sprint(err), "is damaged") || must(os.Stat(path)).Size() != size {
			t.Errorf("cut to %d bytes: got %v", size, err)
		}
	}
}

func TestServerCertificateNamesItsHosts(t *testing.T) {
	authority := must(LoadOrCreateAuthority(t.TempDir()))
	leaf := chainOf(must(authority.ServerTLS([]string{
		"a.example:4848", "192.0.2.1", "[2001:db8::1]:1", "0.0.0.0:1", ":1",
	})))[0]
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority.PEM())
	for host, want := range map[string]bool{
		"a.example": true, "192.0.2.1": true, "2001:db8::1": true, "localhost": true, "127.0.0.1": true, "::1": true,
		"b.example": false, "0.0.0.0": false,
	} {
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != want {
			t.Errorf("%s: got %v", host, err)
		}
	}
}

func TestClientTrustsOnlyWhatItsAuthoritySigned(t *testing.T) {
	ours, theirs := must(LoadOrCreateAuthority(t.TempDir())), must(LoadOrCreateAuthority(t.TempDir()))
	verify := func(chain ...*x509.Certificate) error {
		return ClientTLS(ours.Fingerprint()).VerifyConnection(tls.ConnectionState{PeerCertificates: chain})
	}
	if err := verify(chainOf(must(ours.ServerTLS(nil)))...); err != nil {
		t.Error(err)
	}
	foreign := chainOf(must(theirs.ServerTLS(nil)))
	for name, err := range map[string]error{
		"no chain":                  verify(),
		"another cluster":           verify(foreign...),
		"our authority appended":    verify(foreign[0], foreign[1], ours.certificate),
		"our authority as the leaf": verify(ours.certificate),
	} {
		if !errors.Is(err, ErrUntrusted) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestServerCertificateRenewsItself(t *testing.T) {
	authority := must(LoadOrCreateAuthority(t.TempDir()))
	now := time.Now().Add(-2 * lifetime)
	authority.now = func() time.Time { return now }
	config := must(authority.ServerTLS(nil))
	stale := chainOf(config)
	now = now.Add(time.Hour)
	if !chainOf(config)[0].Equal(stale[0]) {
		t.Error("a fresh certificate was replaced")
	}
	if verifyServer(stale, authority.Fingerprint()) == nil {
		t.Error("an expired certificate was trusted")
	}
	now = time.Now()
	if err := verifyServer(chainOf(config), authority.Fingerprint()); err != nil {
		t.Error(err)
	}
}

func sampleToken() Token {
	return Token{
		Servers: []string{"a:1", "[::1]:2"}, CA: bytes.Repeat([]byte{1}, 32), ID: "admin",
		Secret: bytes.Repeat([]byte("S"), 32),
	}
}

func TestTokensFieldsKeepTheirNumbers(t *testing.T) {
	want := "\x0a\x03a:1\x0a\x07[::1]:2" + "\x12\x20" + strings.Repeat("\x01", 32) +
		"\x1a\x05admin" + "\x22\x20" + strings.Repeat("S", 32)
	if got := string(must(decodeToken(sampleToken().Encode()))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTokenSurvivesEncodingAndLaterFields(t *testing.T) {
	authority := must(LoadOrCreateAuthority(t.TempDir()))
	token := authority.NewToken("admin", []string{"a:1", "[::1]:2"})
	if bytes.Equal(token.Secret, authority.NewToken("admin", nil).Secret) {
		t.Error("two tokens have one secret")
	}
	if !regexp.MustCompile(`^troupe1_[\w-]+$`).MatchString(token.Encode()) {
		t.Error("the token is not one plain word")
	}
	later := protowire.AppendVarint(protowire.AppendTag(must(decodeToken(token.Encode())), 9, protowire.VarintType), 7)
	for _, text := range []string{token.Encode(), " " + token.Encode() + "\r\n", encodeToken(later)} {
		if got := must(ParseToken(text)); !reflect.DeepEqual(got, token) {
			t.Errorf("got %v, want %v", got, token)
		}
	}
}

func TestBadTokens(t *testing.T) {
	good := sampleToken().Encode()
	bad := map[string]string{
		"": "empty", "hello": "not a Troupe token", "troupe2_AAAA": "newer", Token{ID: "x"}.Encode(): "damaged",
		good + strings.Repeat("A", maxTokenBytes): "longer", good[:70] + "_" + good[71:]: "damaged",
	}
	for end := len(tokenPrefix); end < len(good); end++ {
		bad[good[:end]] = "damaged"
	}
	for text, want := range bad {
		if _, err := ParseToken(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80s: got %v, want %s", text, err, want)
		}
	}
}

func TestPrintingHidesTheSecret(t *testing.T) {
	token := sampleToken()
	printed := fmt.Sprintf("%v %+v %#v %s %x %s", token, &token, token, token, token, must(json.Marshal(token)))
	if strings.Count(printed, "admin") != 6 || regexp.MustCompile(`SSS|83 83|5353|0x53|U1NT`).MatchString(printed) {
		t.Errorf("got %s", printed)
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add(must(decodeToken(sampleToken().Encode())))
	f.Add([]byte(sampleToken().Encode()))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, text := range []string{string(data), encodeToken(data)} {
			token, err := ParseToken(text)
			if err == nil && !reflect.DeepEqual(must(ParseToken(token.Encode())), token) {
				t.Errorf("%v changed when it was encoded again", token)
			}
		}
	})
}
