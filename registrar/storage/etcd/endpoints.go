package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
)

// endpoints is where an outside etcd is, and how to speak to it.
type endpoints struct {
	addresses []string
	tls       *tls.Config // nil for plain text
}

func parseEndpoints(config ClientConfig) (e endpoints, err error) {
	if len(config.Endpoints) == 0 {
		return e, errors.New("no endpoint was given; give etcd's client URLs")
	}
	hasFiles := config.CAFile != "" || config.CertFile != "" || config.KeyFile != ""
	schemes := map[string]bool{"https": hasFiles}
	for _, endpoint := range config.Endpoints {
		scheme, address, explicit := strings.Cut(strings.TrimSuffix(endpoint, "/"), "://")
		if !explicit {
			scheme, address = "", scheme
		}
		if explicit && scheme != "http" && scheme != "https" || checkDialable(address) != nil {
			return e, fmt.Errorf("%q is no endpoint; give it as https://host:port or http://host:port", endpoint)
		}
		schemes[scheme] = true
		e.addresses = append(e.addresses, address)
	}
	if schemes["https"] && schemes["http"] {
		return e, errors.New("an http endpoint cannot go with https ones or with TLS files; use https throughout")
	}
	if schemes["https"] {
		e.tls, err = clientTLS(config)
	}
	return e, err
}

func clientTLS(config ClientConfig) (secure *tls.Config, err error) {
	secure = &tls.Config{MinVersion: tls.VersionTLS12}
	if config.CAFile != "" {
		if secure.RootCAs, err = readAuthorities(config.CAFile); err != nil {
			return nil, err
		}
	}
	if (config.CertFile == "") != (config.KeyFile == "") {
		return nil, errors.New("a certificate and its key go together; give both or neither")
	}
	if config.CertFile != "" {
		secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return readPair(config.CertFile, config.KeyFile)
		}
		_, err = secure.GetClientCertificate(nil)
	}
	return secure, err
}

func (e endpoints) urls() (urls []string) {
	for _, address := range e.addresses {
		urls = append(urls, endpointURL(address, e.tls))
	}
	return urls
}

func endpointURL(address string, secure *tls.Config) string {
	if secure == nil {
		return "http://" + address
	}
	return "https://" + address
}

// diagnose returns what is wrong with TLS, if anything is. To gRPC that is just another outage.
func (e endpoints) diagnose(ctx context.Context) error {
	for _, address := range e.addresses {
		err := askVersion(ctx, address, e.tls)
		switch {
		case err == nil, errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, context.DeadlineExceeded):
		case isUntrusted(err):
			return fmt.Errorf("the certificate of %s is not trusted; check the CA file and the host's name: %w",
				address, err)
		case isRefused(err):
			return fmt.Errorf("%s refused this client; give a certificate and key that etcd trusts: %w", address, err)
		case e.tls != nil:
			if askVersion(ctx, address, nil) == nil {
				return fmt.Errorf("%s does not speak TLS; use http, and no TLS files", address)
			}
		default:
			if err := askVersion(ctx, address, &tls.Config{}); err == nil || isUntrusted(err) || isRefused(err) {
				return fmt.Errorf("%s speaks TLS; use https", address)
			}
		}
	}
	return nil
}

func isUntrusted(err error) bool { return errors.As(err, new(*tls.CertificateVerificationError)) }

// isRefused recognises a TLS alert from the other side.
func isRefused(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "remote error"
}

// askVersion asks an endpoint for its version, which takes no quorum and no permission.
func askVersion(ctx context.Context, address string, secure *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, endpointURL(address, secure)+"/version", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: secure, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address, response.Status)
	}
	return nil
}
