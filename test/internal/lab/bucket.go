//go:build system

package lab

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// These are the credentials of every bucket.
const (
	BucketKey    = "test-key"
	BucketSecret = "test-secret-of-the-bucket"
)

// Bucket is an S3-compatible bucket, which SeaweedFS serves from a machine of its own.
type Bucket struct {
	*Machine
	Name string
	// URL is for --blobs, and Client is the test's own way in.
	URL    string
	Client *minio.Client
}

// Bucket starts a bucket, and gives its credentials to all that is started from now on.
func (l *Lab) Bucket() *Bucket {
	weed, err := exec.LookPath("weed")
	if err != nil {
		l.T.Fatal("this test needs weed on the path, from conda-forge's package seaweedfs")
	}
	m := l.Machine("bucket")
	host := m.Address + ":8333"
	b := &Bucket{Machine: m, Name: "files", URL: "http://" + host + "/files/some/prefix"}
	l.Must(os.Mkdir(l.Path("weed"), 0o700))
	l.Write("weed.json", fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"], `+
		`"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, BucketKey, BucketSecret))
	m.Daemon = m.Start(weed, "server", "-s3", "-s3.config=weed.json", "-dir=weed", "-ip="+m.Address,
		"-master.telemetry=false", "-master.peers=none", "-volume.max=64",
		"-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=1MiB", "-s3.port.iceberg=0",
		"-filer.localSocket="+l.Path("filer.sock"), "-s3.localSocket="+l.Path("s3.sock"))

	b.Client, err = minio.New(host, &minio.Options{
		Creds: credentials.NewStaticV4(BucketKey, BucketSecret, ""), MaxRetries: 1,
	})
	l.Must(err)
	l.Await("the bucket to take an object", func() bool {
		// This fails if an earlier try has made it.
		_ = b.Client.MakeBucket(l.T.Context(), b.Name, minio.MakeBucketOptions{})
		// A new SeaweedFS takes one object at once, and then holds up the rest until it is 15 seconds old.
		return b.Write("first", "text") == nil && b.Write("second", "text") == nil
	})
	l.Env = append(l.Env, "AWS_ACCESS_KEY_ID="+BucketKey, "AWS_SECRET_ACCESS_KEY="+BucketSecret)
	return b
}

// Write stores an object.
func (b *Bucket) Write(key, text string) error {
	_, err := b.Client.PutObject(b.lab.T.Context(), b.Name, key, strings.NewReader(text), int64(len(text)),
		minio.PutObjectOptions{})
	return err
}

// Keys lists the objects whose keys have some text in them.
func (b *Bucket) Keys(text string) (keys []string) {
	for object := range b.Client.ListObjectsIter(b.lab.T.Context(), b.Name, minio.ListObjectsOptions{Recursive: true}) {
		b.lab.Must(object.Err)
		if strings.Contains(object.Key, text) {
			keys = append(keys, object.Key)
		}
	}
	return keys
}
