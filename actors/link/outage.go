package link

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
)

// warnAfter is how long a link may be down before that is worth a warning.
const warnAfter = 3 * time.Second

// outage logs one warning for a link that stays down, and one line when it is back.
type outage struct {
	warning *kit.Pending
	warned  bool
	last    error
}

func (o *outage) note(c *kit.Context, warning string, reason error) {
	o.last = reason
	if !o.warned && !o.warning.Waiting() {
		o.warning = c.After(warnAfter, func() {
			o.warned = true
			c.Log().Warn(warning, "last", o.last)
		})
	}
}

func (o *outage) end(c *kit.Context, message, address string) {
	o.warning.Cancel()
	if o.warned {
		c.Log().Info(message, "address", address)
	}
	o.warned = false
}
