package pack

import "github.com/troupe/troupe/messages"

// neglect is the odds that no further share comes for a remainder, against 1 for all shares together.
// It keeps a size that is seldom asked for from making a remainder look useful.
const neglect = 0.02

// waste is how much of a device is expected to stay unused in the end, by the thousandths that are
// free of it now. Nothing is wasted of an idle device.
type waste [messages.WholeDevice + 1]float64

// learnWaste follows each remainder through the shares that may come to fill it.
func learnWaste(kind string, shapes []shape) *waste {
	type share struct {
		millis int64
		odds   float64
	}
	var bySize [messages.WholeDevice]float64
	var all float64
	for i := range shapes {
		if millis := shapes[i].millis(kind); millis > 0 && millis < messages.WholeDevice {
			bySize[millis] += shapes[i].tasks
			all += shapes[i].tasks
		}
	}
	w := new(waste)
	var fitting []share
	for free := int64(1); free < messages.WholeDevice; free++ {
		if bySize[free] > 0 {
			fitting = append(fitting, share{free, bySize[free] / all})
		}
		odds, sum := neglect, neglect*float64(free)
		for _, s := range fitting {
			odds, sum = odds+s.odds, sum+s.odds*w[free-s.millis]
		}
		w[free] = sum / odds
	}
	return w
}

// choose returns the device on which a request for so much of one adds the least waste, the fullest
// among equals, or -1.
func (w *waste) choose(free []int64, millis int64) int {
	best, least := -1, 0.0
	for index, left := range free {
		if left < millis {
			continue
		}
		if added := w[left-millis] - w[left]; best < 0 || added < least || added == least && left < free[best] {
			best, least = index, added
		}
	}
	return best
}
