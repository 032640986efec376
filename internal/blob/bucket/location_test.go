package bucket

import (
	"strings"
	"testing"
)

func TestALocationIsReadFromItsURLAndTheUsualVariables(t *testing.T) {
	variables := map[string]string{"AWS_ENDPOINT_URL": "http://127.0.0.1:9000/", "AWS_REGION": "home"}
	for _, test := range []struct {
		text      string
		variables map[string]string
		want      string
	}{
		{"s3://files", nil, "https://s3.amazonaws.com/files"},
		{"s3://files/a/b/?region=eu-west-1", nil, "https://s3.amazonaws.com/files/a/b?region=eu-west-1"},
		{"s3://files/a", variables, "http://127.0.0.1:9000/files/a?region=home"},
		{"s3://files?endpoint=https://s3.test", variables, "https://s3.test/files?region=home"},
		{"https://s3.test:8333/files/a b?region=x", variables, "https://s3.test:8333/files/a%20b?region=x"},
	} {
		location, err := ParseLocation(test.text, func(name string) string { return test.variables[name] })
		if err != nil || location.URL() != test.want {
			t.Errorf("%s: got %s (%v), want %s", test.text, location.URL(), err, test.want)
		}
		if again, err := ParseLocation(test.want, func(string) string { return "" }); again != location {
			t.Errorf("%s is read back as %+v (%v), want %+v", test.want, again, err, location)
		}
	}
}

func TestARefusalOfAURLRepeatsNoSecret(t *testing.T) {
	for _, text := range []string{
		"s3://key:hunter2@files", "https://key:hunter/2@s3.test/files", "s3://files?secret=hunter2", "hunter2",
		"https://s3.test", "ftp://s3.test/files", "s3://files/a/../b", "s3://f", "s3://files?endpoint=s3.test",
		"s3://files?endpoint=https://s3.test/hunter2",
	} {
		if _, err := ParseLocation(text, func(string) string { return "" }); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
