package messages

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	defaultCheckInterval = 5 * time.Second
	defaultCheckTimeout  = 3 * time.Second
	defaultStartPeriod   = 30 * time.Second
	defaultRetries       = 3
)

func (h *HealthCheck) fillDefaults(ports []*Port) {
	if h == nil {
		return
	}
	if h.GetCommand() == nil && !h.GetActor() && h.Port == "" && len(ports) == 1 {
		h.Port = ports[0].Name
	}
	h.Interval = cmp.Or(h.Interval, durationpb.New(defaultCheckInterval))
	h.Timeout = cmp.Or(h.Timeout, durationpb.New(defaultCheckTimeout))
	h.StartPeriod = cmp.Or(h.StartPeriod, durationpb.New(defaultStartPeriod))
	h.Retries = cmp.Or(h.Retries, defaultRetries)
}
