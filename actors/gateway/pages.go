package gateway

import (
	"cmp"
	"strings"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// A page token says where the next page begins. That place need not exist any more, so only its form is checked.

const nodeTokenPrefix = "node:"

func badPageToken() *messages.Failure {
	return messages.Failf(invalid, "the page token is not one that this server gave for this listing: "+
		"pass the last response's next_page_token, or none")
}

// pageSize returns the size that a request asks for, within the largest. Zero asks for the largest.
func pageSize(asked, largest uint32) int { return int(min(cmp.Or(asked, largest), largest)) }

// checkPosition refuses what positionOf could not have given for the listing.
func checkPosition(position, namespace string, all bool) *messages.Failure {
	from, name, _ := strings.Cut(position, "/")
	inScope := all || from == cmp.Or(namespace, messages.DefaultNamespace)
	if position != "" && (!inScope || validate.Name(from) != nil || validate.Name(name) != nil) {
		return badPageToken()
	}
	return nil
}

// firstNode returns the name at which a page of nodes begins.
func firstNode(token string) (string, *messages.Failure) {
	name, prefixed := strings.CutPrefix(token, nodeTokenPrefix)
	if token != "" && (!prefixed || validate.Name(name) != nil) {
		return "", badPageToken()
	}
	return name, nil
}
