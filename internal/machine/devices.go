package machine

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/messages"
)

const visibleVariable = "CUDA_VISIBLE_DEVICES"

var (
	// nvidiaCard leaves out the driver's other files, such as nvidiactl.
	nvidiaCard = regexp.MustCompile(`^nvidia[0-9]+$`)
	// The driver shows question marks for the UUID of a card that has not been used yet.
	cardUUID     = regexp.MustCompile(`(?m)^GPU UUID:\s*(GPU-[0-9a-f-]+)\s*$`)
	cardExcluded = regexp.MustCompile(`(?m)^GPU Excluded:\s*Yes`)
)

// gpus is what is known of the machine's NVIDIA cards.
type gpus struct {
	count int
	// uuids are those that the driver knows so far, in no order that matters.
	uuids []string
	// visible are the cards that CUDA_VISIBLE_DEVICES names. It is nil if that is not set.
	visible []string
}

// VisibleGPUs returns the cards that CUDA_VISIBLE_DEVICES leaves to this process, each as an index of nvidia-smi or
// as a UUID. The node's gpu with index N is the Nth of them. It returns nil if the variable is not set.
func VisibleGPUs() []string {
	if _, set := os.LookupEnv(visibleVariable); !set {
		return nil
	}
	return findGPUs(os.DirFS("/"), os.LookupEnv).visible
}

func findGPUs(root fs.FS, lookupEnv func(string) (string, bool)) gpus {
	var found gpus
	const known = "proc/driver/nvidia/gpus"
	cards, _ := fs.ReadDir(root, known) // Without the driver there are none.
	for _, card := range cards {
		information, _ := fs.ReadFile(root, path.Join(known, card.Name(), "information"))
		if cardExcluded.Match(information) {
			continue
		}
		found.count++
		if match := cardUUID.FindSubmatch(information); match != nil {
			found.uuids = append(found.uuids, string(match[1]))
		}
	}
	// On a host, a card's file in /dev is made when the card is first used. A container has only the
	// cards whose files it was given, although the driver may list them all.
	if found.count == 0 || !hasKernelDev(root) {
		files, _ := fs.ReadDir(root, "dev")
		files = slices.DeleteFunc(files, func(file fs.DirEntry) bool { return !nvidiaCard.MatchString(file.Name()) })
		found.count = len(files)
	}
	if list, set := lookupEnv(visibleVariable); set {
		found.visible = found.choose(list)
	}
	return found
}

func hasKernelDev(root fs.FS) bool {
	mounts, _ := fs.ReadFile(root, "proc/self/mounts") // Only Linux has it.
	return strings.Contains(string(mounts), " /dev devtmpfs ")
}

// choose reads a list of cards as CUDA does: it ends before the first entry that names none.
func (g gpus) choose(list string) []string {
	chosen := []string{}
	for entry := range strings.SplitSeq(list, ",") {
		card, valid := g.resolve(strings.TrimSpace(entry))
		if !valid {
			break
		}
		if !slices.Contains(chosen, card) {
			chosen = append(chosen, card)
		}
	}
	return chosen
}

// resolve spells out a UUID that is abbreviated, which CUDA allows and container engines do not.
// It trusts an entry that it has no means to check.
func (g gpus) resolve(entry string) (card string, valid bool) {
	if index, err := strconv.Atoi(entry); err == nil {
		return strconv.Itoa(index), index >= 0 && (index < g.count || g.count == 0)
	}
	if !strings.HasPrefix(entry, "GPU-") {
		return entry, strings.HasPrefix(entry, "MIG-")
	}
	matches := slices.DeleteFunc(slices.Clone(g.uuids), func(uuid string) bool {
		return !strings.HasPrefix(uuid, entry)
	})
	if len(matches) == 1 {
		return matches[0], true
	}
	return entry, len(matches) == 0 && len(g.uuids) < max(g.count, 1)
}

// devices returns thousandths by kind. What is given for a kind overrides what is detected.
func devices(cards gpus, given map[string]int64) (map[string]int64, error) {
	offered := cards.count
	if cards.visible != nil && cards.count > 0 {
		offered = len(cards.visible)
	}
	millis := map[string]int64{"gpu": int64(offered) * messages.WholeDevice}
	maps.Copy(millis, given)
	if cards.visible != nil && millis["gpu"] > int64(len(cards.visible))*messages.WholeDevice {
		return nil, fmt.Errorf("the node cannot offer %d GPUs, since %s leaves it %d: "+
			"offer fewer (--device), or unset that variable",
			millis["gpu"]/messages.WholeDevice, visibleVariable, len(cards.visible))
	}
	maps.DeleteFunc(millis, func(_ string, amount int64) bool { return amount == 0 })
	return millis, nil
}
