// Package dashboard serves the dashboard: a page that is built into the program and loads nothing from elsewhere.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"path"

	"github.com/troupe/troupe/messages/messagesconnect"
)

//go:embed page
var files embed.FS

// policy lets the page load and call only what is beside it, and has the browser refuse to parse any string as markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; " +
	"trusted-types 'none'"

// procedures are the calls that the page makes. None of them runs a new command, or makes a token.
var procedures = []string{
	messagesconnect.TroupeServiceGetOverviewProcedure,
	messagesconnect.TroupeServiceGetNodeMapProcedure,
	messagesconnect.TroupeServiceGetQueuesProcedure,
	messagesconnect.TroupeServiceGetTreeProcedure,
	messagesconnect.TroupeServiceListEventsProcedure,
	messagesconnect.TroupeServiceListNodesProcedure,
	messagesconnect.TroupeServiceListPoolsProcedure,
	messagesconnect.TroupeServiceListServicesProcedure,
	messagesconnect.TroupeServiceListTasksProcedure,
	messagesconnect.TroupeServiceLogsProcedure,
	messagesconnect.TroupeServiceWhyProcedure,
	messagesconnect.TroupeServiceActProcedure,
	messagesconnect.ClusterServiceListServersProcedure,
	messagesconnect.ClusterServiceChangeNodeProcedure,
}

// NewHandler returns a handler that serves the page at "/", and passes the page's calls to api, which is
// the result of api.NewHandler. To mount it under a path, end that with a slash and use http.StripPrefix.
//
// The page holds no data and is served to anyone. It asks for a token, which api checks at each call.
func NewHandler(api http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /", serveFile)
	for _, procedure := range procedures {
		routes.Handle("POST "+procedure, api)
	}
	sameOrigin := http.NewCrossOriginProtection().Handler(routes)
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		header := writer.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		sameOrigin.ServeHTTP(writer, request)
	})
}

func serveFile(writer http.ResponseWriter, request *http.Request) {
	name := path.Join("page", request.URL.Path)
	if name == "page" {
		name = "page/index.html"
	}
	content, err := fs.ReadFile(files, name)
	if err != nil {
		http.NotFound(writer, request)
		return
	}
	writer.Header().Set("Content-Type", contentTypes[path.Ext(name)])
	_, _ = writer.Write(content) // It fails only if the client has gone.
}

// contentTypes is used in place of the machine's own table, since a browser runs no module that has the wrong type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}
