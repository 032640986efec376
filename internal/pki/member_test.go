package pki

import (
	"context"
	"crypto/x509"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/messages"
)

func certifiedAgent(t *testing.T, authority *Authority, dir string) *Member {
	member := must(OpenMember(dir, "agent"))
	who := must(ParseCertificateRequest(must(member.CertificateRequest())))
	who.Role, who.Node = messages.Role_ROLE_AGENT, 7
	if err := member.Install(must(authority.Issue(who, "a.example"))); err != nil {
		t.Fatal(err)
	}
	return member
}

func TestMemberKeepsItsIdentityUntilItIsDeleted(t *testing.T) {
	dir := t.TempDir()
	key := must(OpenMember(dir, "agent")).Identity().Key()
	certifiedAgent(t, must(LoadOrCreateAuthority(dir)), dir)
	who := must(OpenMember(dir, "agent")).Identity()
	if who.Key() != key || who.Role != messages.Role_ROLE_AGENT || who.Node != 7 {
		t.Errorf("reopened as %s, %v, node %d", who.Key(), who.Role, who.Node)
	}
	if err := DeleteMember(dir, "agent"); err != nil {
		t.Fatal(err)
	}
	if fresh := must(OpenMember(dir, "agent")); fresh.Identity().Key() == key || fresh.CA() != nil {
		t.Error("the identity outlived ForgetMember")
	}
}

func TestAgentCannotPassForAServer(t *testing.T) {
	authority := must(LoadOrCreateAuthority(t.TempDir()))
	leaf := certifiedAgent(t, authority, t.TempDir()).current.Load().pair.Leaf
	err := verifyServer([]*x509.Certificate{leaf, authority.certificate}, authority.Fingerprint())
	if !errors.Is(err, ErrUntrusted) {
		t.Errorf("a client said %v", err)
	}
	if leaf.Subject.CommonName == ServerCommonName || len(leaf.DNSNames)+len(leaf.IPAddresses) > 0 {
		t.Errorf("it is for %s at %v and %v", leaf.Subject, leaf.DNSNames, leaf.IPAddresses)
	}
}

func TestCertificateIsOnlyForTheHolderOfTheKey(t *testing.T) {
	authority, member := must(LoadOrCreateAuthority(t.TempDir())), must(OpenMember(t.TempDir(), "agent"))
	request := must(member.CertificateRequest())
	request[len(request)-1] ^= 1
	if _, err := ParseCertificateRequest(request); err == nil {
		t.Error("a request with a wrong signature was taken")
	}
	if _, err := authority.Issue(member.Identity()); err == nil {
		t.Error("a certificate was issued without a role")
	}
	if err := member.Install(must(authority.Issue(certifiedAgent(t, authority, t.TempDir()).Identity()))); err == nil {
		t.Error("another member's certificate was installed")
	}
}

func TestRenewalBeginsAtAThirdOfTheLifeAndOutlastsFailures(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		authority, issued := must(LoadOrCreateAuthority(dir)), time.Now()
		member := certifiedAgent(t, authority, dir)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var ages []time.Duration
		failures := 0
		member.AutoRenew(ctx, func(context.Context) ([]byte, error) {
			ages = append(ages, time.Since(issued))
			switch len(ages) {
			case 1:
				return nil, errors.New("no server answered")
			case 3:
				cancel()
			}
			return authority.Issue(member.Identity())
		}, func(error) { failures++ })

		if ages[0] != renewalAge || ages[1] != ages[0]+renewalCheck || ages[2] != ages[1]+renewalAge || failures != 1 {
			t.Errorf("asked at the ages %v, with %d failures", ages, failures)
		}
		if expiry := must(OpenMember(dir, "agent")).Expiry(); !expiry.Equal(time.Now().Add(lifetime)) {
			t.Errorf("the stored certificate expires at %v", expiry)
		}
	})
}
