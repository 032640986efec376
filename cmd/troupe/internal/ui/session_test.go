package ui

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	own    = "http://127.0.0.1:8484"
	acting = "/troupe.v1.TroupeService/Act"
)

// send returns the answer of a session whose API answers 204. Headers come as names and values.
func send(s *session, method, url, credential string, headers ...string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, url, nil), httptest.NewRecorder()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+credential)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	api := func(writer http.ResponseWriter, _ *http.Request) { writer.WriteHeader(http.StatusNoContent) }
	s.handler(http.HandlerFunc(api)).ServeHTTP(answer, request)
	return answer
}

func TestOnlyThePageReachesTheAPI(t *testing.T) {
	s := newSession()
	for name, c := range map[string]struct {
		url, credential string
		headers         []string
		want            int
	}{
		"the page": {
			own + acting, s.token, []string{"Origin", own, "Sec-Fetch-Site", "same-origin"}, http.StatusNoContent,
		},
		"through a tunnel":   {"http://localhost:9000" + acting, s.token, nil, http.StatusNoContent},
		"no token":           {own + acting, "", nil, http.StatusUnauthorized},
		"an earlier run's":   {own + acting, newSession().token, nil, http.StatusUnauthorized},
		"a code for a token": {own + acting, s.issueCode(func() {}), nil, http.StatusUnauthorized},
		"a name rebound": {
			"http://127.0.0.1.example.com:8484" + acting, s.token, nil, http.StatusMisdirectedRequest,
		},
		"another site": {own + acting, s.token, []string{"Sec-Fetch-Site", "cross-site"}, http.StatusForbidden},
		"another port": {own + acting, s.token, []string{"Origin", "http://127.0.0.1:9000"}, http.StatusForbidden},
		"a call it never makes": {
			own + "/troupe.v1.ClusterService/CreateToken", s.token, nil, http.StatusMethodNotAllowed,
		},
	} {
		if answer := send(s, http.MethodPost, c.url, c.credential, c.headers...); answer.Code != c.want {
			t.Errorf("%s: got %d %s, want %d", name, answer.Code, answer.Body, c.want)
		}
	}
}

func TestACodeWorksOnce(t *testing.T) {
	s := newSession()
	uses := 0
	code := s.issueCode(func() { uses++ })
	withdrawn := s.issueCode(func() { t.Error("a code was used after its end") })
	s.takeCode(withdrawn)
	gives := func(code string, headers ...string) bool {
		return strings.Contains(send(s, http.MethodPost, own+"/session", code, headers...).Body.String(), s.token)
	}
	if gives("") || gives(withdrawn) || gives(code, "Sec-Fetch-Site", "cross-site") {
		t.Error("the token went to a stranger")
	}
	first := gives(code)
	second := gives(code)
	if !first || second || uses != 1 {
		t.Errorf("the first try gave %t and the second %t, in %d uses", first, second, uses)
	}
}
