package pack

import "github.com/troupe/troupe/messages"

// noShareOdds is the odds that no further share comes for a remainder, against 1 for all shares together.
// It keeps a size that is seldom asked for from making a remainder look useful.
const noShareOdds = 0.02

// waste is how much of a device is expected to stay unused in the end, by the thousandths that are
// free of it now. Nothing is wasted of an idle device.
type waste [messages.WholeDevice + 1]float64

// learnWaste follows each remainder through the shares that may come to fill it.
func learnWaste(kind string, shapes []shape) *waste {
	var tasksBySize [messages.WholeDevice]float64
	var all float64
	for i := range shapes {
		if millis := shapes[i].millis(kind); millis > 0 && millis < messages.WholeDevice {
			tasksBySize[millis] += shapes[i].tasks
			all += shapes[i].tasks
		}
	}
	w := new(waste)
	var fitting []int64
	for free := int64(1); free < messages.WholeDevice; free++ {
		if tasksBySize[free] > 0 {
			fitting = append(fitting, free)
		}
		odds := noShareOdds
		sum := noShareOdds * float64(free)
		for _, size := range fitting {
			odds += tasksBySize[size] / all
			sum += tasksBySize[size] / all * w[free-size]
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
