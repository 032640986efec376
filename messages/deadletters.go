//nolint:revive // The one comment is for all the methods.
package messages

// Proto.Actor logs a message whose actor has gone, with all its contents, unless it has this method. That
// is routine for these, some of them hold secrets, and the log may be a host's.

func (*ActorStop) IgnoreDeadLetterLogging()             {}
func (*ApplyRequest) IgnoreDeadLetterLogging()          {}
func (*BackupResponse) IgnoreDeadLetterLogging()        {}
func (*CreateTokenResponse) IgnoreDeadLetterLogging()   {}
func (*EditVoterStateRequest) IgnoreDeadLetterLogging() {}
func (*ExecInput) IgnoreDeadLetterLogging()             {}
func (*ExecOutput) IgnoreDeadLetterLogging()            {}
func (*Failure) IgnoreDeadLetterLogging()               {}
func (*GetVoterStateResponse) IgnoreDeadLetterLogging() {}
func (*ListServicesResponse) IgnoreDeadLetterLogging()  {}
func (*LogsResponse) IgnoreDeadLetterLogging()          {}
func (*Notification) IgnoreDeadLetterLogging()          {}
func (*PreviewRequest) IgnoreDeadLetterLogging()        {}
func (*PreviewResponse) IgnoreDeadLetterLogging()       {}
func (*SetSecretRequest) IgnoreDeadLetterLogging()      {}
func (*StartExecRequest) IgnoreDeadLetterLogging()      {}
func (*StepExecRequest) IgnoreDeadLetterLogging()       {}
func (*StepExecResponse) IgnoreDeadLetterLogging()      {}
func (*SubscribeRequest) IgnoreDeadLetterLogging()      {}
func (*TaskStatus) IgnoreDeadLetterLogging()            {}
func (*UnsubscribeRequest) IgnoreDeadLetterLogging()    {}
