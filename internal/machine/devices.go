package machine

import (
	"io/fs"
	"maps"
	"regexp"

	"github.com/troupe/troupe/messages"
)

// nvidiaCard leaves out the driver's other files, such as nvidiactl.
var nvidiaCard = regexp.MustCompile(`^nvidia[0-9]+$`)

// devices returns thousandths by kind. What is given for a kind overrides what is detected.
func devices(root fs.FS, given map[string]int64) map[string]int64 {
	millis := map[string]int64{}
	entries, _ := fs.ReadDir(root, "dev") // a card that cannot be seen cannot be used
	for _, entry := range entries {
		if nvidiaCard.MatchString(entry.Name()) {
			millis["gpu"] += messages.WholeDevice
		}
	}
	maps.Copy(millis, given)
	maps.DeleteFunc(millis, func(_ string, amount int64) bool { return amount == 0 })
	return millis
}
