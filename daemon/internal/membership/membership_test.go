package membership

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

const (
	agentRole  = messages.Role_ROLE_AGENT
	serverRole = messages.Role_ROLE_SERVER
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// cluster stands for the registry and for etcd's membership. A token's ID is the name of its role.
type cluster struct {
	t         *testing.T
	authority *pki.Authority

	mutex   sync.Mutex
	servers []*messages.ServerInfo
	members []etcd.Member
	// refusals are the receipts, by request ID.
	refusals map[string]*messages.Failure
	// nodeRemoved fails every check of a peer, and cutShort every record of an etcd member.
	nodeRemoved, cutShort bool
}

func newCluster(t *testing.T) *cluster {
	return &cluster{
		t: t, authority: must(pki.LoadOrCreateAuthority(t.TempDir())), refusals: map[string]*messages.Failure{},
	}
}

func (c *cluster) locked(do func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	do()
}

func (c *cluster) Call(_ context.Context, request proto.Message) (proto.Message, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	switch request := request.(type) {
	case *plumbing.AuthenticateRequest:
		return &plumbing.AuthenticateResponse{Role: messages.Role(messages.Role_value[request.Id])}, nil
	case *plumbing.AdmitNodeRequest:
		return &plumbing.AdmitNodeResponse{Node: 7}, nil
	case *plumbing.CheckPeerRequest:
		if c.nodeRemoved {
			return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_REMOVED, "the node was removed")
		}
	case *plumbing.RegisterServerRequest:
		s := request.Server
		if c.cutShort && s.Member != 0 {
			return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "no quorum")
		}
		c.servers = append(slices.DeleteFunc(c.servers, func(o *messages.ServerInfo) bool { return o.Key == s.Key }),
			&messages.ServerInfo{
				Key: s.Key, Name: s.Name, Address: s.Address, PeerAddress: s.PeerAddress, Member: s.Member,
			})
	case *plumbing.RefuseRequest:
		if stored := c.refusals[request.RequestId]; stored != nil {
			return nil, stored
		}
		if request.Retry && request.RequestId != "" {
			c.refusals[request.RequestId] = request.Refusal
		}
		return nil, request.Refusal
	case *messages.RemoveServerRequest:
		if stored := c.refusals[request.RequestId]; stored != nil {
			return nil, stored
		}
		c.servers = slices.DeleteFunc(c.servers, func(o *messages.ServerInfo) bool { return o.Name == request.Name })
	}
	return &messages.ListServersResponse{Servers: slices.Clone(c.servers)}, nil
}

func (c *cluster) Members(context.Context) (members []etcd.Member, _ error) {
	c.locked(func() { members = slices.Clone(c.members) })
	return members, nil
}

func (c *cluster) AddLearner(_ context.Context, address string) (*etcd.Admission, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	id := c.members[len(c.members)-1].ID + 1
	c.members = append(c.members, etcd.Member{ID: id, Address: address, Learner: true})
	return &etcd.Admission{Member: id, Members: slices.Clone(c.members)}, nil
}

func (c *cluster) RemoveMember(_ context.Context, id uint64) error {
	c.locked(func() { c.members = slices.DeleteFunc(c.members, func(m etcd.Member) bool { return m.ID == id }) })
	return nil
}

// ownMember is the membership as a server sees it, which is gone once that removes itself.
type ownMember struct {
	*cluster
	id uint64
}

func (o ownMember) RemoveMember(ctx context.Context, id uint64) error {
	if id == o.id {
		o.t.Error("a server removed its own member")
	}
	return o.cluster.RemoveMember(ctx, id)
}

func (c *cluster) member() *pki.Member { return must(pki.OpenMember(c.t.TempDir(), "member")) }

// open adds a voter with a handler.
func (c *cluster) open(name string) *Handler {
	self, listener := c.member(), must(net.Listen("tcp", "127.0.0.1:0"))
	who := self.Identity()
	who.Role = serverRole
	if err := self.Install(must(c.authority.Issue(who))); err != nil {
		c.t.Fatal(err)
	}
	id := uint64(len(c.members) + 1)
	c.members = append(c.members, etcd.Member{ID: id, Name: name, Address: name + ":1"})
	c.servers = append(c.servers, &messages.ServerInfo{
		Key: who.Key(), Name: name, Address: listener.Addr().String(), PeerAddress: name + ":1", Member: id,
		Voter: true,
	})
	handler := &Handler{
		Gateway: c, Authority: c.authority, SecretsKey: []byte("key"), Self: self, Embedded: ownMember{c, id},
		Refusals: guard.NewRefusalLog(hclog.NewNullLogger()),
	}
	web := &http.Server{
		Handler: handler, TLSConfig: must(c.authority.ServerTLS(nil)), ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = web.ServeTLS(listener, "", "") }()
	c.t.Cleanup(func() { _ = web.Close() })
	return handler
}

func (c *cluster) addresses() (addresses []string) {
	c.locked(func() { addresses = voterAddresses(c.servers, nil) })
	return addresses
}

func (c *cluster) as(role messages.Role) join.Client {
	return join.WithToken(c.authority.NewToken(role.String(), c.addresses()))
}

func (c *cluster) joinServer(role messages.Role, self *pki.Member, peerAddress string) error {
	record := &plumbing.Server{Name: "new", Address: "new:0", PeerAddress: peerAddress}
	_, err := c.as(role).JoinServer(c.t.Context(), self, record, "")
	return err
}

func (c *cluster) has(servers, members int) {
	c.t.Helper()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.servers) != servers || len(c.members) != members {
		c.t.Errorf("the servers are %v, and the members %v", c.servers, c.members)
	}
}

func refused(t *testing.T, err error, words string) {
	t.Helper()
	failure, ok := errors.AsType[*messages.Failure](err)
	if !ok || failure.Retryable() || !strings.Contains(failure.Message, words) {
		t.Errorf("got %v, want a refusal with %q", err, words)
	}
}

func TestAgentJoinsAndRenewsUntilItIsRemoved(t *testing.T) {
	c := newCluster(t)
	c.open("s1")
	agent := c.member()
	client := join.AsMember(agent, must(c.as(agentRole).JoinAgent(t.Context(), agent, "n1")))
	if err := agent.Install(must(client.Renew(t.Context()))); err != nil || agent.Identity().Node != 7 {
		t.Errorf("renewed as %v: %v", agent.Identity(), err)
	}
	err := client.RemoveServer(t.Context(), &messages.RemoveServerRequest{Name: "s1"})
	refused(t, err, "may not")

	c.locked(func() { c.nodeRemoved = true })
	_, err = client.Renew(t.Context())
	refused(t, err, "removed")
}

func TestTokenJoinsOnlyItsClusterInItsRole(t *testing.T) {
	c := newCluster(t)
	c.open("s1")
	for _, role := range []messages.Role{messages.Role_ROLE_ADMIN, messages.Role_ROLE_VIEWER, serverRole} {
		_, err := c.as(role).JoinAgent(t.Context(), c.member(), "n1")
		refused(t, err, "may not join as an agent")
	}
	refused(t, c.joinServer(agentRole, c.member(), "new:1"), "may not join as a server")
	_, err := c.as(agentRole).Renew(t.Context())
	refused(t, err, "only for joining")
	foreign := newCluster(t).authority.NewToken(agentRole.String(), c.addresses())
	_, err = join.WithToken(foreign).JoinAgent(t.Context(), c.member(), "n1")
	refused(t, err, "certificate authority")
	c.has(1, 1)
}

func TestServerGetsTheAuthorityAndAnAdmission(t *testing.T) {
	c := newCluster(t)
	c.open("s1")
	refused(t, c.joinServer(serverRole, c.member(), "s1:1"), "troupe server rm s1")
	record := &plumbing.Server{Name: "s2", PeerAddress: "s2:1"}
	response := must(c.as(serverRole).JoinServer(t.Context(), c.member(), record, ""))
	if !bytes.Equal(response.Authority, c.authority.KeyPairPEM()) || string(response.SecretsKey) != "key" {
		t.Error("the server did not get the cluster's keys")
	}
	if admission := AdmissionOf(response); admission.Member != 2 || len(admission.Members) != 2 {
		t.Errorf("got %v", admission)
	}
	c.has(2, 2)
}

func TestServerMustUseTheClustersStorage(t *testing.T) {
	embedded, outside := &joinpb.JoinServer{PeerAddress: "a:1"}, &joinpb.JoinServer{EtcdPrefix: "/a/"}
	refused(t, (&Handler{}).checkStorage(embedded), "troupe dev")
	refused(t, (&Handler{Embedded: &cluster{}}).checkStorage(outside), "leave out --etcd")
	refused(t, (&Handler{Prefix: "/a/"}).checkStorage(embedded), "give --etcd,")
	refused(t, (&Handler{Prefix: "/b/"}).checkStorage(outside), "--etcd-prefix /b/")
	if err := (&Handler{Prefix: "/a/"}).checkStorage(outside); err != nil {
		t.Error(err)
	}
}

func TestJoinThatIsCutShortLeavesNothingThatCannotBeRemoved(t *testing.T) {
	c := newCluster(t)
	c.cutShort = true
	handler, joiner := c.open("s1"), c.member()
	for _, peerAddress := range []string{"new:1", "new:2"} {
		if err := c.joinServer(serverRole, joiner, peerAddress); !messages.AsFailure(err).Retryable() {
			t.Fatal(err)
		}
		c.has(2, 2)
	}
	refused(t, handler.RemoveServer(t.Context(), &messages.RemoveServerRequest{Name: "s1"}), "last server")
	if err := handler.RemoveServer(t.Context(), &messages.RemoveServerRequest{Name: "new"}); err != nil {
		t.Error(err)
	}
	c.has(1, 1)
}

func TestServerHasAnotherRemoveIt(t *testing.T) {
	c := newCluster(t)
	handler := c.open("s1")
	c.open("s2")
	if err := handler.RemoveServer(t.Context(), &messages.RemoveServerRequest{Name: "s1"}); err != nil {
		t.Error(err)
	}
	c.has(1, 1)
}
