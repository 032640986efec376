//go:build system

package lab

import (
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"path"
	"runtime"
	"strings"
)

// Registry serves one image, under any name, to those who log in as USER:PASSWORD, and returns its
// host. It sends the second half of the layer only once rest is closed.
func (l *Lab) Registry(login string, layer []byte, rest <-chan struct{}) string {
	digest := func(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }
	config := fmt.Appendf(nil, `{"architecture": %q, "os": "linux",
		"config": {"Env": ["PATH=/bin"], "Entrypoint": ["echo"], "Cmd": ["from the image"]},
		"rootfs": {"type": "layers", "diff_ids": [%q]}}`, runtime.GOARCH, digest(layer))
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q,
		"config": {"mediaType": "application/vnd.oci.image.config.v1+json", "size": %d, "digest": %q},
		"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar", "size": %d, "digest": %q}]}`,
		manifestType, len(config), digest(config), len(layer), digest(layer))

	listener, err := net.Listen("tcp", l.Address()+":0")
	l.Must(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Docker-Distribution-Api-Version", "registry/2.0")
		switch user, password, _ := r.BasicAuth(); {
		case user+":"+password != login:
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}`)
		case strings.Contains(r.URL.Path, "/manifests/"):
			w.Header().Set("Content-Type", manifestType)
			w.Header().Set("Docker-Content-Digest", digest(manifest))
			fmt.Fprintf(w, "%s", manifest)
		case path.Base(r.URL.Path) == digest(config):
			fmt.Fprintf(w, "%s", config)
		case path.Base(r.URL.Path) == digest(layer):
			w.Header().Set("Content-Length", fmt.Sprint(len(layer)))
			fmt.Fprintf(w, "%s", layer[:len(layer)/2])
			select {
			case <-rest:
				fmt.Fprintf(w, "%s", layer[len(layer)/2:])
			case <-r.Context().Done():
			}
		}
	})}
	go server.Serve(listener) //nolint:errcheck // It ends when it is closed.
	l.T.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}
