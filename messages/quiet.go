//nolint:revive // The one comment is for all the methods.
package messages

// Proto.Actor logs a message whose actor has gone, with all its contents, unless it has this method. That
// is routine for these, some of them hold secrets, and the log may be a host's.

func (*ActorStop) IgnoreDeadLetterLogging()             {}
func (*AgentFrame) IgnoreDeadLetterLogging()            {}
func (*ApplyRequest) IgnoreDeadLetterLogging()          {}
func (*Assign) IgnoreDeadLetterLogging()                {}
func (*Assignments) IgnoreDeadLetterLogging()           {}
func (*AuthenticateRequest) IgnoreDeadLetterLogging()   {}
func (*BackupResponse) IgnoreDeadLetterLogging()        {}
func (*Ballot) IgnoreDeadLetterLogging()                {}
func (*Changes) IgnoreDeadLetterLogging()               {}
func (*CreateTokenResponse) IgnoreDeadLetterLogging()   {}
func (*Directory) IgnoreDeadLetterLogging()             {}
func (*Disconnect) IgnoreDeadLetterLogging()            {}
func (*EditVoterStateRequest) IgnoreDeadLetterLogging() {}
func (*Evaluate) IgnoreDeadLetterLogging()              {}
func (*Evaluated) IgnoreDeadLetterLogging()             {}
func (*ExecAnswer) IgnoreDeadLetterLogging()            {}
func (*ExecCall) IgnoreDeadLetterLogging()              {}
func (*ExecInput) IgnoreDeadLetterLogging()             {}
func (*ExecOutput) IgnoreDeadLetterLogging()            {}
func (*Explain) IgnoreDeadLetterLogging()               {}
func (*Failure) IgnoreDeadLetterLogging()               {}
func (*FollowerFrame) IgnoreDeadLetterLogging()         {}
func (*GetVoterStateResponse) IgnoreDeadLetterLogging() {}
func (*LeaderFrame) IgnoreDeadLetterLogging()           {}
func (*Lease) IgnoreDeadLetterLogging()                 {}
func (*ListServicesResponse) IgnoreDeadLetterLogging()  {}
func (*LogReply) IgnoreDeadLetterLogging()              {}
func (*LogsResponse) IgnoreDeadLetterLogging()          {}
func (*Notification) IgnoreDeadLetterLogging()          {}
func (*Operation) IgnoreDeadLetterLogging()             {}
func (*Outcome) IgnoreDeadLetterLogging()               {}
func (*Pending) IgnoreDeadLetterLogging()               {}
func (*Plan) IgnoreDeadLetterLogging()                  {}
func (*Planned) IgnoreDeadLetterLogging()               {}
func (*PreviewRequest) IgnoreDeadLetterLogging()        {}
func (*PreviewResponse) IgnoreDeadLetterLogging()       {}
func (*PutCredentialRequest) IgnoreDeadLetterLogging()  {}
func (*Reconsider) IgnoreDeadLetterLogging()            {}
func (*Release) IgnoreDeadLetterLogging()               {}
func (*Resend) IgnoreDeadLetterLogging()                {}
func (*Resume) IgnoreDeadLetterLogging()                {}
func (*Return) IgnoreDeadLetterLogging()                {}
func (*Routes) IgnoreDeadLetterLogging()                {}
func (*ServerFrame) IgnoreDeadLetterLogging()           {}
func (*Serving) IgnoreDeadLetterLogging()               {}
func (*SetSecretRequest) IgnoreDeadLetterLogging()      {}
func (*StartExecRequest) IgnoreDeadLetterLogging()      {}
func (*StepExecRequest) IgnoreDeadLetterLogging()       {}
func (*StepExecResponse) IgnoreDeadLetterLogging()      {}
func (*Subscribe) IgnoreDeadLetterLogging()             {}
func (*SubscribeRequest) IgnoreDeadLetterLogging()      {}
func (*TaskRef) IgnoreDeadLetterLogging()               {}
func (*TaskStatus) IgnoreDeadLetterLogging()            {}
func (*Touched) IgnoreDeadLetterLogging()               {}
func (*Turn) IgnoreDeadLetterLogging()                  {}
func (*UnsubscribeRequest) IgnoreDeadLetterLogging()    {}
func (*Votes) IgnoreDeadLetterLogging()                 {}
func (*Welcome) IgnoreDeadLetterLogging()               {}
