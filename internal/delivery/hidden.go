package delivery

import "github.com/troupe/troupe/messages"

// A job that is scaled down hides the results of the slots beyond its count, and they come back with their old serials
// if it is scaled up. So a step vouches only for the slots that were shown, and the listing begins again once more are.

// shown returns the slot from which a page's job hides results.
func (p page) shown() uint64 {
	if p.HiddenFrom == nil {
		return allSlots
	}
	return *p.HiddenFrom
}

// awaitResults is awaitPage for the listing of the results after d.serial.
func (d *Delivery) awaitResults(l listing) (page, error) {
	p, err := d.awaitPage(l)
	if err != nil || p.shown() == d.shown {
		return p, err
	}
	d.counted.stepTo(step{Below: d.shown, Serial: d.serial})
	if p.shown() > d.shown {
		d.serial, p.Results, p.More = 0, nil, true
	}
	d.shown = p.shown()
	return p, nil
}

// stepBySerial moves the position past a result, and all those with lower serials that are shown.
func (d *Delivery) stepBySerial(result *messages.SlotResult) {
	d.position.stepTo(step{Below: d.shown, Serial: result.Serial})
}
