package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// parallel is how many requests one call has under way.
	parallel = 16
	// tries includes the first. Whoever called the server tries again as well.
	tries          = 3
	connectTimeout = 5 * time.Second
	answerTimeout  = 10 * time.Second
	// requestTimeout covers all the tries of one request, and its body.
	requestTimeout = 90 * time.Second
)

// Client makes requests of a bucket.
type Client struct {
	location    Location
	s3          minio.Core
	credentials *credentials.Credentials
}

// NewClient returns a client, which connects when it is first used. Its credentials come from Amazon's usual variables
// or files. It never asks a metadata service for them.
func NewClient(location Location) (*Client, error) {
	scheme, host, _ := strings.Cut(location.Endpoint, "://")
	transport, err := minio.DefaultTransport(scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.DialContext = (&net.Dialer{Timeout: connectTimeout}).DialContext
	transport.ResponseHeaderTimeout = answerTimeout
	transport.MaxIdleConnsPerHost = 4 * parallel
	sources := []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}}
	c := &Client{location: location, credentials: credentials.NewChainCredentials(sources)}
	c.s3.Client, err = minio.New(host, &minio.Options{
		Creds: c.credentials, Secure: scheme == "https", Transport: transport, Region: location.Region,
		MaxRetries: tries,
	})
	return c, err
}

// Probe checks that the bucket can be written, listed, read and deleted from.
func (c *Client) Probe(ctx context.Context) error {
	key := path.Join(c.location.Prefix, "troupe-probe-"+rand.Text())
	probe := blob.New([]byte(key))
	if err := c.put(ctx, key, probe); err != nil {
		return err
	}
	buffer, err := c.get(ctx, key, probe.ID)
	if err == nil {
		buffer.Return()
		err = c.list(ctx, key, func(minio.ObjectInfo) {})
	}
	return errors.Join(err, c.remove(ctx, key))
}

var (
	errAbsent  = errors.New("the object is not in the bucket")
	errDamaged = errors.New("the object does not match its name")
)

// explain turns an error of the library into ours.
func (c *Client) explain(err error) error {
	response := minio.ToErrorResponse(err)
	switch {
	case err == nil:
		return nil
	case response.Code == minio.NoSuchKey:
		return errAbsent
	case response.StatusCode == http.StatusInsufficientStorage, strings.Contains(response.Code, "QuotaExceeded"):
		return fmt.Errorf("%w: the bucket %s says: %w", blob.ErrFull, c.location, err)
	case response.StatusCode == http.StatusForbidden && c.anonymous():
		return fmt.Errorf("the bucket %s refuses a server without credentials: set AWS_ACCESS_KEY_ID and "+
			"AWS_SECRET_ACCESS_KEY, or put them in the file that AWS_SHARED_CREDENTIALS_FILE names", c.location)
	case response.StatusCode != 0:
		return fmt.Errorf("the bucket %s answered %d: %w", c.location, response.StatusCode, err)
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		err = operation
	}
	// The cause is left out, so that a timeout here is not taken for the caller's.
	return fmt.Errorf("the bucket %s cannot be reached: %s", c.location, err.Error())
}

func (c *Client) anonymous() bool {
	value, err := c.credentials.GetWithContext(c.s3.CredContext())
	return err != nil || value.AccessKeyID == ""
}

func (c *Client) put(ctx context.Context, key string, b blob.Blob) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The transport may go on reading after a request has failed, when the data is the caller's again.
	data := blob.NewReader(b.Data)
	defer data.Close()
	// The ID is the hash that the signature needs, and with which the service checks what arrives.
	options := minio.PutObjectOptions{DisableContentSha256: true}
	_, err := c.s3.PutObject(ctx, c.location.Bucket, key, struct{ io.ReadSeeker }{data}, data.Size(), "",
		b.ID.String(), options)
	return c.explain(err)
}

// modified returns when an object was written.
func (c *Client) modified(ctx context.Context, key string) (time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	info, err := c.s3.StatObject(ctx, c.location.Bucket, key, minio.StatObjectOptions{})
	return info.LastModified, c.explain(err)
}

// download is an object whose body has yet to be read.
type download struct {
	body   io.ReadCloser
	size   int64
	cancel context.CancelFunc
	err    error
}

func (c *Client) open(ctx context.Context, key string) download {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	body, info, _, err := c.s3.GetObject(ctx, c.location.Bucket, key, minio.GetObjectOptions{})
	return download{body: body, size: info.Size, cancel: cancel, err: c.explain(err)}
}

func (d download) close() {
	if d.err == nil {
		_ = d.body.Close() // It was only read.
	}
	d.cancel()
}

// read closes a download, and returns its data if that is the blob.
func (c *Client) read(ctx context.Context, d download, id blob.ID) (*blob.Buffer, error) {
	defer d.close()
	switch {
	case d.err != nil:
		return nil, d.err
	case d.size < 0:
		return nil, c.explain(errors.New("it gave no size for an object"))
	case d.size > blob.MaxSize:
		return nil, errDamaged
	}
	buffer, err := blob.BorrowWithin(ctx, int(d.size))
	if err != nil {
		return nil, err
	}
	_, err = io.ReadFull(d.body, buffer.Bytes)
	if err = c.explain(err); err == nil && blob.Sum(buffer.Bytes) != id {
		err = errDamaged
	}
	if err != nil {
		buffer.Return()
		return nil, err
	}
	return buffer, nil
}

func (c *Client) get(ctx context.Context, key string, id blob.ID) (*blob.Buffer, error) {
	return c.read(ctx, c.open(ctx, key), id)
}

func (c *Client) copy(ctx context.Context, from, to string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	source := minio.CopySrcOptions{Bucket: c.location.Bucket, Object: from}
	// With metadata of its own the copy is a new object, whose time is now.
	target := minio.CopyDestOptions{Bucket: c.location.Bucket, Object: to, ReplaceMetadata: true}
	info, err := c.s3.Client.CopyObject(ctx, target, source)
	if err == nil && info.ETag == "" {
		// A copy may fail after the status has been sent.
		err = errors.New("it did not confirm a copy")
	}
	return c.explain(err)
}

func (c *Client) remove(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := c.explain(c.s3.RemoveObject(ctx, c.location.Bucket, key, minio.RemoveObjectOptions{}))
	if errors.Is(err, errAbsent) {
		return nil
	}
	return err
}

// list visits the objects and the folders whose keys begin with a prefix, without going into the folders.
func (c *Client) list(ctx context.Context, prefix string, visit func(minio.ObjectInfo)) error {
	for object := range c.s3.ListObjectsIter(ctx, c.location.Bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return c.explain(object.Err)
		}
		visit(object)
	}
	// The library ends the list without a word when the context does.
	return ctx.Err()
}
