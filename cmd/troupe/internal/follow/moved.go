package follow

import (
	"strings"

	"github.com/troupe/troupe/messages"
)

// isTransient reports whether a wait ends by itself.
func isTransient(wait *messages.Wait) bool {
	fits := wait.Stage == "placement" && strings.HasPrefix(wait.Reason, "is being placed")
	return fits || wait.Stage == "starting" || wait.Stage == "stopping" || wait.Stage == "update"
}
