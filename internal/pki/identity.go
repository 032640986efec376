package pki

import (
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"

	"github.com/troupe/troupe/messages"
)

const (
	// ServerCommonName is in the certificates of servers, and in no agent's.
	ServerCommonName = serverName
	agentCommonName  = "agent.troupe.internal"
	keyHashBytes     = 16
)

// Identity is who a certificate says that its holder is.
type Identity struct {
	// Role is agent or server.
	Role messages.Role
	// Node is the ID that an agent was admitted with.
	Node   uint64
	public *ecdsa.PublicKey
}

// Key is a hash of the public key, by which the registry knows the holder.
func (i Identity) Key() string {
	point, _ := i.public.Bytes() // A key that was parsed or generated is valid.
	sum := sha256.Sum256(point)
	return hex.EncodeToString(sum[:keyHashBytes])
}

// AsAgent returns the same key's identity as the agent of a node.
func (i Identity) AsAgent(node uint64) Identity {
	return Identity{Role: messages.Role_ROLE_AGENT, Node: node, public: i.public}
}

// ParseCertificateRequest checks that whoever made a request holds its key. Nothing else in the request counts, so the
// identity has no role yet.
func ParseCertificateRequest(der []byte) (Identity, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return Identity{}, fmt.Errorf("the certificate request is not valid: %w", err)
	}
	public, ok := request.PublicKey.(*ecdsa.PublicKey)
	if !ok {
		return Identity{}, errors.New("the certificate request is not for an ECDSA key")
	}
	return Identity{public: public}, nil
}

// Issue returns a member's certificate and then the authority's, in PEM. Only a server's names any
// hosts, or is good for accepting connections.
func (a *Authority) Issue(who Identity, hosts ...string) ([]byte, error) {
	var template *x509.Certificate
	switch {
	case who.Role == messages.Role_ROLE_SERVER:
		template = serverTemplate(hosts)
	case who.Role == messages.Role_ROLE_AGENT && who.Node != 0:
		subject := pkix.Name{CommonName: agentCommonName, SerialNumber: strconv.FormatUint(who.Node, 10)}
		template = &x509.Certificate{Subject: subject}
	default:
		return nil, errors.New("only a server or an admitted node gets a certificate")
	}
	template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	leaf, err := a.sign(template, who.public)
	if err != nil {
		return nil, fmt.Errorf("cannot make a certificate: %w", err)
	}
	return append(certificatePEM(leaf), a.PEM()...), nil
}

// Certify issues a certificate to a member of this process, and installs it.
func (a *Authority) Certify(member *Member, who Identity, hosts ...string) error {
	chain, err := a.Issue(who, hosts...)
	if err != nil {
		return err
	}
	return member.Install(chain)
}

// PeerIdentity returns who is at the other end of a connection that was accepted with ServerTLS.
func PeerIdentity(state *tls.ConnectionState) (Identity, error) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return Identity{}, errors.New("the certificate of a server or an agent of this cluster is needed")
	}
	return identify(state.VerifiedChains[0][0])
}

func identify(leaf *x509.Certificate) (Identity, error) {
	public, ok := leaf.PublicKey.(*ecdsa.PublicKey)
	node, err := strconv.ParseUint(leaf.Subject.SerialNumber, 10, 64)
	switch name := leaf.Subject.CommonName; {
	case ok && name == ServerCommonName:
		return Identity{Role: messages.Role_ROLE_SERVER, public: public}, nil
	case ok && name == agentCommonName && err == nil:
		return Identity{Role: messages.Role_ROLE_AGENT, Node: node, public: public}, nil
	}
	return Identity{}, errors.New("the certificate is neither a server's nor an agent's")
}
