// Package await waits for a service through the API, for those who make requests in different ways.
package await

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

// Lister makes a request, and repeats it for as long as the wait is to last.
type Lister func(*messages.ListServicesRequest) (*messages.ListServicesResponse, error)

// Service returns a service's status once it is healthy, or a job's once it has succeeded. If that cannot happen unless
// someone acts, the status comes with an error that says why. So does the last one seen, when a request fails.
func Service(list Lister, namespace, name string) (status *messages.ServiceStatus, _ error) {
	for request := (&messages.ListServicesRequest{Namespace: namespace, Names: []string{name}}); ; {
		response, err := list(request)
		switch {
		case err != nil && status.GetReason() != "":
			return status, fmt.Errorf("%w; %s: %s", err, name, status.Reason)
		case err != nil:
			return status, err
		}
		status = response.Services[0]
		switch status.Readiness {
		case messages.Readiness_READINESS_READY:
			return status, nil
		case messages.Readiness_READINESS_NEVER:
			return status, errors.New(status.Reason)
		}
		// The reasons for a wait change without a commit.
		watch := &messages.Watch{AfterVersion: response.Version, Timeout: durationpb.New(time.Second)}
		request = &messages.ListServicesRequest{Namespace: namespace, Names: []string{name}, Watch: watch}
	}
}
