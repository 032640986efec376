package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"go.uber.org/zap"
)

// Peer says how members reach each other, which is always by mutual TLS.
type Peer struct {
	// Listen is the host:port to bind, and Advertise the one that other members dial.
	Listen, Advertise string
	// CertFile and KeyFile are this member's, as a server and as a client. The certificate must name
	// the advertised host. All three files are read again at each handshake, so that they can be
	// renewed, except that the members which this one dials are checked against CAFile as it was at
	// the start.
	CertFile, KeyFile, CAFile string
	// CommonName is that of every member's certificate. The CA's other certificates are refused.
	CommonName string
}

func (p Peer) check() error {
	if _, _, err := net.SplitHostPort(p.Listen); err != nil {
		return fmt.Errorf("cannot listen for peers on %q; give it as host:port", p.Listen)
	}
	if err := checkDialable(p.Advertise); err != nil {
		return err
	}
	if p.CertFile == "" || p.KeyFile == "" || p.CAFile == "" || p.CommonName == "" {
		return errors.New("peers need TLS; set CertFile, KeyFile, CAFile and CommonName")
	}
	config, err := p.serverTLS(nil)
	if err != nil {
		return err
	}
	host, _, _ := net.SplitHostPort(p.Advertise)
	leaf := config.Certificates[0].Leaf
	if leaf.VerifyHostname(host) != nil || leaf.Subject.CommonName != p.CommonName {
		return fmt.Errorf("other members would refuse the certificate %s; it needs the host %s and the common name %q",
			p.CertFile, host, p.CommonName)
	}
	return nil
}

func checkDialable(address string) error {
	host, port, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified() ||
		strings.ContainsAny(host, ",=/?#@% ") {
		return fmt.Errorf("%q is no peer address; give the host:port that other members can dial", address)
	}
	return nil
}

func peerURL(address string) *url.URL { return &url.URL{Scheme: "https", Host: address} }

func addressOf(m *membership.Member) string { return strings.TrimPrefix(m.PeerURLs[0], "https://") }

func (p Peer) clientTLS() transport.TLSInfo {
	return transport.TLSInfo{
		CertFile: p.CertFile, KeyFile: p.KeyFile, TrustedCAFile: p.CAFile, AllowedCNs: []string{p.CommonName},
	}
}

// serverTLS reads the files for one handshake.
func (p Peer) serverTLS(*tls.ClientHelloInfo) (*tls.Config, error) {
	pair, err := readPair(p.CertFile, p.KeyFile)
	if err != nil {
		return nil, err
	}
	authorities, err := readAuthorities(p.CAFile)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{*pair},
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ClientCAs:    authorities,
		VerifyConnection: func(state tls.ConnectionState) error {
			if name := state.PeerCertificates[0].Subject.CommonName; name != p.CommonName {
				return fmt.Errorf("the certificate's common name is %q, not %q", name, p.CommonName)
			}
			return nil
		},
	}, nil
}

func readPair(certFile, keyFile string) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("read the certificate %s and the key %s: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

func readAuthorities(file string) (*x509.CertPool, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the CA's certificate: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no certificate; give the CA's, in PEM form", file)
	}
	return pool, nil
}

// peers is a member's listener, and its client for other members. etcd's own listener would read the
// CA once, wait for frozen peers as it closes, and leave callers hanging while etcd starts, which
// stalls two members that join together on each other.
type peers struct {
	listener net.Listener
	server   *http.Server
	handler  atomic.Pointer[http.HandlerFunc]
	client   *http.Client
}

func listen(config Peer, logger *zap.Logger) (*peers, error) {
	clientTLS := config.clientTLS()
	clientTLS.Logger = logger
	secure, err := clientTLS.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("prepare TLS for peers: %w", err)
	}
	// The timeouts are what frees a stream whose peer has vanished.
	plain, err := transport.NewListenerWithOpts(config.Listen, "http",
		transport.WithTimeout(rafthttp.ConnReadTimeout, rafthttp.ConnWriteTimeout))
	if err != nil {
		return nil, fmt.Errorf("listen for peers: %w", err)
	}
	p := &peers{
		listener: tls.NewListener(plain, &tls.Config{GetConfigForClient: config.serverTLS}),
		client:   &http.Client{Transport: &http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}},
	}
	p.server = &http.Server{Handler: p, ErrorLog: log.New(peerErrorLog{logger}, "", 0)}
	go func() { _ = p.server.Serve(p.listener) }() // It ends only when it is closed.
	return p, nil
}

func (p *peers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if handler := p.handler.Load(); handler != nil {
		(*handler)(w, r)
		return
	}
	http.Error(w, "this member is starting", http.StatusServiceUnavailable)
}

// serve passes requests to etcd from now on.
func (p *peers) serve(server *etcdserver.EtcdServer) {
	handler := http.HandlerFunc(etcdhttp.NewPeerHandler(server.Logger(), server).ServeHTTP)
	p.handler.Store(&handler)
}

func (p *peers) close() {
	if p != nil {
		_ = p.server.Close()
		_ = p.listener.Close() // The server may not have taken it yet.
	}
}

// memberList is one member's view of its cluster.
type memberList struct {
	cluster string
	members []*membership.Member
}

func (p *peers) ask(ctx context.Context, address string) (memberList, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peerURL(address).String()+"/members", nil)
	if err != nil {
		return memberList{}, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return memberList{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return memberList{}, fmt.Errorf("%s answered %s", address, response.Status)
	}
	answer := memberList{cluster: response.Header.Get("X-Etcd-Cluster-ID")}
	err = json.NewDecoder(response.Body).Decode(&answer.members)
	return answer, err
}

// peerErrorLog logs the listener's errors. Only a refused handshake is a warning: callers go away, and
// etcd's handlers hang up on them by a panic.
type peerErrorLog struct{ logger *zap.Logger }

func (r peerErrorLog) Write(line []byte) (int, error) {
	reason := strings.TrimSpace(string(line))
	routine := []string{
		"panic serving", "EOF", "connection reset", "broken pipe", "closed network connection", "i/o timeout",
	}
	if slices.ContainsFunc(routine, func(text string) bool { return strings.Contains(reason, text) }) {
		r.logger.Info("a connection to the peer address broke", zap.String("reason", reason))
	} else {
		r.logger.Warn("refused a connection to the peer address", zap.String("reason", reason))
	}
	return len(line), nil
}
