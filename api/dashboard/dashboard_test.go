package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

func get(url string) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	NewHandler(http.NotFoundHandler()).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, url, nil))
	return answer
}

func TestThePageIsServedUnderItsPolicy(t *testing.T) {
	for url, want := range map[string]string{
		"/": "text/html", "/main.js": "text/javascript", "/styles/theme.css": "text/css", "/icon.svg": "image/svg+xml",
	} {
		answer := get(url)
		header := answer.Header()
		if answer.Code != http.StatusOK ||
			!strings.HasPrefix(header.Get("Content-Type"), want) || header.Get("Content-Security-Policy") != policy {
			t.Errorf("%s: got %d, %v", url, answer.Code, header)
		}
	}
	for _, url := range []string{"/views/", "/dashboard.go", "/%2e%2e/dashboard.go", procedures[0]} {
		if answer := get(url); answer.Code == http.StatusOK {
			t.Errorf("%s is served", url)
		}
	}
}

// This holds where there is no browser to try the page in.
func TestThePageIsWholeAndParsesNoMarkup(t *testing.T) {
	references := regexp.MustCompile(`(?:from '|<link [^>]*href="|<script [^>]*src=")([^'"]+)`)
	calls := regexp.MustCompile(`\b(?:call|stream|writer)\('(\w+)'`)
	forbidden := regexp.MustCompile(
		`innerHTML|outerHTML|insertAdjacentHTML|document\.write|document\.cookie|\beval\(|https?://[^'"]*`)
	made := make(map[string]bool)
	err := fs.WalkDir(files, "page", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := files.ReadFile(name)
		for _, found := range references.FindAllStringSubmatch(string(text), -1) {
			if _, err := fs.Stat(files, path.Join(path.Dir(name), found[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, found := range forbidden.FindAllString(string(text), -1) {
			if found != "http://www.w3.org/2000/svg" {
				t.Errorf("%s has %s", name, found)
			}
		}
		for _, found := range calls.FindAllStringSubmatch(string(text), -1) {
			made[found[1]] = true
		}
		return err
	})
	for _, procedure := range procedures {
		if !made[path.Base(procedure)] {
			t.Errorf("%s is passed on, and the page has no use for it", procedure)
		}
	}
	if err != nil || len(made) != len(procedures) {
		t.Errorf("the page calls %v, which are not all passed on (%v)", made, err)
	}
}
