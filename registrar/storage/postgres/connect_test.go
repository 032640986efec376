package postgres

import (
	"net/url"
	"strings"
	"testing"
)

func TestNoErrorHasThePassword(t *testing.T) {
	nowhere := url.QueryEscape(t.TempDir())
	for text, want := range map[string]string{
		"user:sesame@host/db":                                   "write it as postgres://",
		"host=db password=sesame":                               "write it as postgres://",
		"postgres://user:open/sesame@host/db":                   "percent-encode",
		"postgres://user:123/sesame@host/db":                    "percent-encode",
		"postgres://user:123?sesame@host/db":                    "percent-encode",
		"postgres://user:123#sesame@host/db":                    "percent-encode",
		"postgres://user:open@sesame@host/db":                   "percent-encode",
		"postgres://user:%sesame@host/db":                       "percent-encode",
		"postgres://user:sesame@host/db?sslmode=wrong":          "sslmode",
		"postgres://host/db?password=sesame&connect_timeout=x":  "connect_timeout",
		"postgres://host/db?password=sesame&pool_max_conns=0":   "pool_max_conns",
		"postgres://user:sesame@/db?port=5432&host=" + nowhere:  "cannot connect to the PostgreSQL database db at ",
		"postgres:///db?password=sesame&port=1&host=" + nowhere: "cannot connect to the PostgreSQL database db at ",
	} {
		store, err := New(text)
		if err == nil {
			defer store.Close()
			if strings.Contains(text, nowhere) {
				_, err = store.ID(t.Context())
			}
		}
		if err == nil || strings.Contains(err.Error(), "sesame") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
