package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/etcdtest"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

func TestServerThatCannotReadANewerRecordGivesUpTheLead(t *testing.T) {
	endpoint, files := etcdtest.Start(t)
	c := newCluster(t, "--etcd", endpoint, "--etcd-ca", files.CAFile, "--etcd-cert", files.CertFile, "--etcd-key",
		files.KeyFile)
	c.daemons["s1"].says("ready at")
	newer, err := etcd.Connect(t.Context(), etcd.ClientConfig{
		Endpoints: []string{endpoint}, Prefix: "/troupe/", CAFile: files.CAFile, CertFile: files.CertFile,
		KeyFile: files.KeyFile,
	})
	c.must(err)
	defer newer.Close()
	c.await("a record of format 2 to be stored", func() bool {
		head, err := newer.Head(t.Context())
		return err == nil && newer.Append(t.Context(), head.Version, storage.Head{
			Version: head.Version + 1,
		}, []byte("\x00\x00\x00\x02"+strings.Repeat("x", 8))) == nil
	})
	c.start("pools")
	c.daemons["s1"].exits(2).says("lead the cluster", "use a newer Troupe")
}

func TestServerThatHasLostItsRegistryFoundsNoOther(t *testing.T) {
	c := newCluster(t)
	c.daemons["s1"].says("ready at")
	c.daemons["s1"].signal(syscall.SIGTERM).exits(0)
	c.must(os.RemoveAll(c.path("s1/etcd")))
	c.start(c.serverArgs("s1")...).exits(2).says("etcd's files are missing", "restore a backup")
}
