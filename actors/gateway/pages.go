package gateway

import (
	"cmp"
	"strings"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// A page token says where a listing goes on from. That place need not exist any more, so only its form is checked.

const nodeTokenPrefix = "node:"

func strangePageToken() *messages.Failure {
	return messages.Failf(invalid, "the page token is not one that this server gave for this listing: pass the last response's next_page_token, or none")
}

// checkPosition refuses what positionOf could not have given for the listing.
func checkPosition(position, namespace string, all bool) *messages.Failure {
	from, name, _ := strings.Cut(position, "/")
	inScope := all || from == cmp.Or(namespace, messages.DefaultNamespace)
	if position != "" && (!inScope || validate.Name(from) != nil || validate.Name(name) != nil) {
		return strangePageToken()
	}
	return nil
}

// firstNode returns the name at which a page of nodes begins.
func firstNode(token string) (string, *messages.Failure) {
	name, prefixed := strings.CutPrefix(token, nodeTokenPrefix)
	if token != "" && (!prefixed || validate.Name(name) != nil) {
		return "", strangePageToken()
	}
	return name, nil
}
