package membership

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/troupe/troupe/messages"
)

// hookedEtcd calls a function before each removal, which may refuse it.
type hookedEtcd struct {
	Etcd
	before func() error
}

func (h hookedEtcd) RemoveMember(ctx context.Context, id uint64) error {
	if err := h.before(); err != nil {
		return err
	}
	return h.Etcd.RemoveMember(ctx, id)
}

func TestARemovalIsPlainlyRefusedOnlyIfNoCopyCanTakeEffect(t *testing.T) {
	c := newCluster(t)
	heldUp, refusing := c.open("s1"), c.open("s2")
	c.open("s3")
	refusing.Embedded = hookedEtcd{c, func() error { return errors.New("it would cost the quorum") }}

	alone := &messages.RemoveServerRequest{Name: "s3", RequestId: "alone"}
	if err := refusing.RemoveServer(t.Context(), alone); err == nil || strings.Contains(err.Error(), "may still") {
		t.Errorf("the only copy got %v", err)
	}
	refused(t, heldUp.RemoveServer(t.Context(), alone), "would cost the quorum")
	c.has(3, 3)

	overtaken := &messages.RemoveServerRequest{Name: "s3", RequestId: "overtaken"}
	heldUp.Embedded = hookedEtcd{c, func() error {
		refused(t, refusing.RemoveServer(t.Context(), overtaken), "may still take effect")
		return nil
	}}
	if err := heldUp.RemoveServer(t.Context(), overtaken); err != nil {
		t.Error(err)
	}
	c.has(2, 2)
}
