package bucket

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const amazon = "https://s3.amazonaws.com"

// Location says where a bucket is. It holds no secret.
type Location struct {
	// Endpoint is a scheme and a host.
	Endpoint string
	Bucket   string
	// Prefix has no slash at either end.
	Prefix string
	// Region is empty if the service is to be asked.
	Region string
}

var errForm = errors.New("write it as s3://BUCKET/PREFIX for Amazon S3, or https://HOST/BUCKET/PREFIX for another " +
	"service, with ?region=NAME after either if need be")

// ParseLocation reads the URL of a bucket, and takes what an s3 one leaves out from Amazon's usual variables. Its
// errors do not repeat the URL, into which someone may have put a secret.
func ParseLocation(text string, getenv func(string) string) (Location, error) {
	if strings.Contains(text, "@") {
		return Location{}, errors.New("it cannot hold credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
			"or put them in the file that AWS_SHARED_CREDENTIALS_FILE names")
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Host == "" || parsed.Fragment != "" {
		return Location{}, errForm
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	l := Location{Region: cmp.Or(query.Get("region"), getenv("AWS_REGION"), getenv("AWS_DEFAULT_REGION"))}
	query.Del("region")
	path := strings.Trim(parsed.Path, "/")
	if parsed.Scheme == "s3" {
		l.Endpoint = cmp.Or(query.Get("endpoint"), getenv("AWS_ENDPOINT_URL_S3"), getenv("AWS_ENDPOINT_URL"), amazon)
		query.Del("endpoint")
		l.Bucket = parsed.Host
		l.Prefix = path
	} else {
		l.Endpoint = parsed.Scheme + "://" + parsed.Host
		l.Bucket, l.Prefix, _ = strings.Cut(path, "/")
	}
	l.Endpoint = strings.TrimSuffix(l.Endpoint, "/")
	if err != nil || len(query) > 0 || l.Bucket == "" {
		return Location{}, errForm
	}
	return l, l.check()
}

func (l Location) check() error {
	endpoint, err := url.Parse(l.Endpoint)
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" || endpoint.Host == "" ||
		l.Endpoint != endpoint.Scheme+"://"+endpoint.Host {
		return errors.New("the address of the service must be https://HOST or http://HOST, with a port if need be")
	}
	if err := s3utils.CheckValidBucketName(l.Bucket); err != nil {
		return fmt.Errorf("that is no bucket's name: %w", err)
	}
	unclear := func(part string) bool { return part == "" || part == "." || part == ".." }
	if l.Prefix != "" && slices.ContainsFunc(strings.Split(l.Prefix, "/"), unclear) {
		return errors.New("no part of the prefix may be empty, . or ..") //nolint:revive,staticcheck // Those are names.
	}
	return nil
}

// String returns a URL that names the objects, whatever the variables. It leaves out the region.
func (l Location) String() string {
	path := url.URL{Path: strings.TrimSuffix("/"+l.Bucket+"/"+l.Prefix, "/")}
	return l.Endpoint + path.EscapedPath()
}

// URL is String with the region.
func (l Location) URL() string {
	if l.Region == "" {
		return l.String()
	}
	return l.String() + "?region=" + url.QueryEscape(l.Region)
}
