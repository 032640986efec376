package seal

import (
	"bytes"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
)

func TestASecretOpensOnlyInItsPlaceAndWithItsKey(t *testing.T) {
	key, _ := NewKey(bytes.Repeat([]byte{1}, KeyBytes))
	other, _ := NewKey(bytes.Repeat([]byte{2}, KeyBytes))
	value := []byte("correct horse")
	secret := key.Seal("shop", "db", value)
	if got, err := key.Open(secret); err != nil || !bytes.Equal(got, value) || bytes.Contains(secret.Sealed, value) {
		t.Fatalf("got %q, %v from %q", got, err, secret.Sealed)
	}
	if !bytes.Equal(key.Seal("shop", "db", value).Sealed, secret.Sealed) {
		t.Error("the same value is sealed differently")
	}
	for _, different := range []*plumbing.Secret{
		key.Seal("shop", "db", []byte("correct horsf")), key.Seal("sho", "pdb", value),
	} {
		if bytes.Equal(different.Sealed[:13], secret.Sealed[:13]) {
			t.Errorf("%v has the same nonce", different)
		}
	}

	damaged := slices.Clone(secret.Sealed)
	damaged[len(damaged)/2] ^= 1
	for what, try := range map[string]struct {
		key    *Key
		secret *plumbing.Secret
	}{
		"another key": {other, secret}, "no key": {nil, secret}, "no secret": {key, nil},
		"moved":   {key, &plumbing.Secret{Namespace: "test", Name: "db", Sealed: secret.Sealed}},
		"damaged": {key, &plumbing.Secret{Namespace: "shop", Name: "db", Sealed: damaged}},
		"short":   {key, &plumbing.Secret{Namespace: "shop", Name: "db", Sealed: secret.Sealed[:5]}},
	} {
		if _, err := try.key.Open(try.secret); err == nil {
			t.Errorf("%s: it opened", what)
		}
	}
}
